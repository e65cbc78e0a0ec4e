"""`drift`: where nodes differ from their like nodes."""

from collections import defaultdict

import typer

from nodeward.api.client import Client
from nodeward.arguments.bundles import Target, bundled
from nodeward.arguments.options import Csv, Json, Watch, one_format, read_nodes
from nodeward.terminal import output
from nodeward.terminal.watch import present
from nodeward_common import hostlist
from nodeward_common.api.drift import Drift
from nodeward_common.api.resources import Page

app = typer.Typer()


@app.command()
@bundled
def drift(*, target: Target, as_csv: Csv = False, watch: Watch = False, as_json: Json = False) -> None:
    """List where nodes differ from their like nodes: driver, VBIOS, kernel, firmware and more."""
    one_format(csv=as_csv, json=as_json)
    client, named = Client(cluster=target.cluster), read_nodes(target.nodes)

    def fetch() -> Page[Drift]:
        return Page(items=client.drift(named, pool=target.pool, rack=target.rack, selector=target.labels))

    present(fetch, _export if as_csv else _show, as_json=as_json, watch=watch)


def _show(page: Page[Drift]) -> None:
    """Nodes that differ in the same way share a line, as do differences that the same nodes have."""
    if not page.items:
        output.note("no node differs from its like nodes")
        return
    nodes: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for each in page.items:
        usual = f"{each.usual_nodes:,} have {each.usual}"
        nodes[each.group, f"{each.key} is {each.value} ({usual})"].append(each.node)
    lines: defaultdict[tuple[int, str, str], list[str]] = defaultdict(list)
    for (group, difference), names in nodes.items():
        lines[len(names), hostlist.compress(names), group].append(difference)
    rows = ((names, number, group, "; ".join(found)) for (number, names, group), found in sorted(lines.items()))
    output.table(["NODES", "COUNT", "AMONG", "DIFFERENCE"], rows)


def _export(page: Page[Drift]) -> None:
    output.as_csv(list(Drift.model_fields), (list(each.model_dump().values()) for each in page.items))
