"""`simulate`: a fleet of made-up nodes that speak the real protocol."""

import json
import math
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from nodeward.arguments.options import Json, seconds
from nodeward.terminal.exits import Exit, Stop
from nodeward_common.text import one_line

app = typer.Typer()

_NODES_PER_CONNECTION = 1000


@app.command()
def simulate(
    broker: Annotated[
        list[str], Option(metavar="URL", help="The broker's address. Repeat it for the members of a broker cluster.")
    ],
    cluster: Annotated[
        str, Option(metavar="NAME", help="The cluster to report to. Use one that has no scheduler and no real nodes.")
    ],
    nodes: Annotated[int, Option(metavar="N", min=1, max=1_000_000, help="How many nodes to simulate.")],
    interval: Annotated[float, Option(parser=seconds, metavar="SECONDS", help="The time between two heartbeats.")] = 10,
    connections: Annotated[
        int | None,
        Option(
            metavar="N",
            min=1,
            help="How many connections to the broker the nodes share. By default one for each 1,000 nodes. As many as "
            "--nodes gives each its own.",
        ),
    ] = None,
    prefix: Annotated[str, Option(metavar="TEXT", help="How the nodes' names begin. They end in a number.")] = "sim",
    ca_file: Annotated[Path | None, Option(metavar="FILE", help="The CA that signed the broker's certificate.")] = None,
    cert_file: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="A client certificate. The broker's ACL must let this one identity speak for all the nodes.",
        ),
    ] = None,
    key_file: Annotated[Path | None, Option(metavar="FILE", help="The private key of that certificate.")] = None,
    username: Annotated[
        str | None,
        Option(metavar="NAME", help="The user to log in as, who must likewise be allowed to speak for all the nodes."),
    ] = None,
    password_file: Annotated[
        Path | None, Option(metavar="FILE", help="A file that holds that user's password.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Load a broker and a controller with healthy 8-GPU nodes, until Ctrl-C. Standard input takes faults."""
    # Imported here, so that listing the commands does not load an MQTT client.
    import asyncio

    from pydantic import ValidationError

    from nodeward.load.fleet import Fleet
    from nodeward_common.config import NAME_PATTERN, explain_invalid
    from nodeward_common.mqtt.link import BrokerConfig
    from nodeward_common.runtime.service import until_signalled

    names = [f"{prefix}{number:0{len(str(nodes))}}" for number in range(1, nodes + 1)]
    if mistaken := [name for name in (cluster, names[-1]) if not NAME_PATTERN.fullmatch(name)]:
        raise Stop(Exit.BAD_INPUT, f"{mistaken[0]!r} is not a name: use letters, digits, dots, dashes and underscores")
    if not 0 < interval <= 3600:
        raise Stop(Exit.BAD_INPUT, "--interval must be above zero, and at most an hour")
    files = {"ca_file": ca_file, "cert_file": cert_file, "key_file": key_file, "password_file": password_file}
    try:
        config = BrokerConfig.model_validate({"url": broker, "username": username, **files})
    except ValidationError as error:
        raise Stop(Exit.BAD_INPUT, f"the broker's {'; '.join(explain_invalid(error, BrokerConfig))}") from None

    def say(message: str) -> None:
        print(json.dumps({"message": message}) if as_json else one_line(message), flush=True)

    connections = min(nodes, connections or math.ceil(nodes / _NODES_PER_CONNECTION))
    fleet = Fleet(config, cluster, names, interval, connections, say)
    say(f"simulating {names[0]} to {names[-1]} in the cluster {cluster}, until Ctrl-C")
    asyncio.run(until_signalled(fleet.run()))
