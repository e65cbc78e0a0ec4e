"""`repair`, `roll` and `report`."""

import typer

app = typer.Typer()
