"""`simulate`: a fleet of made-up nodes that speak the real protocol."""

import typer

app = typer.Typer()
