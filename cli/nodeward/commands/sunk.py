"""`sunk mode`: which of SUNK's two modes suits a new cluster. It needs no controller."""

import dataclasses
import json
from typing import Annotated

import typer
from typer import Option

from nodeward.arguments.options import Json
from nodeward.terminal import output
from nodeward.terminal.exits import Exit, Stop

app = typer.Typer(name="sunk", help="Plan a SUNK cluster.", no_args_is_help=True)


@app.command()
def mode(
    need: Annotated[list[str] | None, Option(metavar="NAME", help="A need, such as ldap or cloud-console.")] = None,
    later: Annotated[list[str] | None, Option(metavar="NAME", help="A need that you expect to have.")] = None,
    sunk_version: Annotated[str | None, Option(metavar="V", help="The version that you must run.")] = None,
    outside_coreweave: Annotated[bool, Option("--outside-coreweave", help="It will run elsewhere.")] = False,
    as_json: Json = False,
) -> None:
    """Advise on Self-Service or Standard. The choice is final: a cluster cannot move between them."""
    # Imported here, so that other commands start without the controller's code.
    from nodeward_controller.model.clusters.sunk_advice import advise
    from nodeward_controller.model.errors import Invalid

    try:
        advice = advise(need or (), later or (), sunk_version, outside_coreweave=outside_coreweave)
    except Invalid as error:
        raise Stop(Exit.BAD_INPUT, str(error)) from None
    if as_json:
        print(json.dumps(dataclasses.asdict(advice), indent=2))
        return
    output.line(f"Choose {advice.mode}.")
    for title, sentences in (("Why", advice.reasons), ("What you give up", advice.conflicts)):
        if sentences:
            output.heading(title)
            output.table((), [(sentence,) for sentence in sentences], indent=2)
