"""`pki`: certificates for nodes, and a broker config that binds each to its own topics."""

import typer

app = typer.Typer(name="pki", help="Make certificates and a Mosquitto config.", no_args_is_help=True)
