"""`completion`: the script that makes Tab work."""

import json
from enum import StrEnum
from typing import Annotated

import typer
from typer import Argument

from nodeward.arguments.options import Json

app = typer.Typer()


class Shell(StrEnum):
    BASH = "bash"
    ZSH = "zsh"
    FISH = "fish"


@app.command()
def completion(shell: Annotated[Shell, Argument(help="The shell that you use.")], as_json: Json = False) -> None:
    """Print the script that completes commands and names.

    For bash, put this in ~/.bashrc: source <(nodeward completion bash)
    """
    script = typer.completion.get_completion_script(  # type: ignore[attr-defined]
        prog_name="nodeward", complete_var="_NODEWARD_COMPLETE", shell=shell
    )
    print(json.dumps({"shell": shell, "script": script}, indent=2) if as_json else script)
