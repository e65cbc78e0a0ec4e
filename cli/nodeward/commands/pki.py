"""`pki`: certificates, and a broker config that binds each node to its own topics. Only `sync` needs a controller."""

import ipaddress
import json
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import AbstractContextManager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from nodeward.arguments.options import Nodes, Yes, read_nodes
from nodeward.arguments.submit import ASK_ABOVE, confirm
from nodeward.terminal import output
from nodeward.terminal.exits import Exit, Stop
from nodeward_common import hostlist
from nodeward_common.config import check_name
from nodeward_common.text import count, some

if TYPE_CHECKING:
    from nodeward.pki.folder import Folder
    from nodeward_common.pki.ledger import Holder

app = typer.Typer(name="pki", help="Make certificates and a Mosquitto config.", no_args_is_help=True)

_FOLDER = Path("pki")
_DAYS = 730
_IF_ENROLLED = "For a node that has enrolled, see `nodeward certificate revoke --help`"
_DNS_NAME = re.compile(r"(\*\.)?[\w-]{1,63}(\.[\w-]{1,63})*", re.ASCII)

Dir = Annotated[Path, Option("--dir", metavar="FOLDER", help="Where the CA and all that it issues are kept.")]
Days = Annotated[int, Option(min=1, max=7300, metavar="N", help="How long a new certificate lasts.")]
Renew = Annotated[bool, Option("--renew", help="Also renew certificates that are not due yet.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


@app.command()
def init(
    broker: Annotated[
        list[str] | None, Option(metavar="HOST", help="A name or address by which agents reach the broker. Repeatable.")
    ] = None,
    api: Annotated[
        list[str] | None, Option(metavar="HOST", help="A name or address of the controller's HTTPS API. Repeatable.")
    ] = None,
    path: Dir = _FOLDER,
    days: Days = _DAYS,
    renew: Renew = False,
    as_json: Json = False,
) -> None:
    """Make a CA, Mosquitto's config, and certificates for the broker, the controller and its API.

    Run it again to renew those that are due, or to change their hosts. It never replaces the CA or that config.
    """
    given = {"broker": _hosts(broker), "controller": [], "api": _hosts(api)}
    with _open(path, create=bool(broker)) as folder:
        wanted = []
        for name, hosts in given.items():
            holder = folder.ledger.entry(name)
            moved = bool(hosts) and hosts != holder.hosts
            holder.hosts = hosts or holder.hosts
            if (holder.hosts or name == "controller") and (moved or renew or folder.needs_certificate(holder)):
                wanted.append(holder)
        folder.issue(wanted, timedelta(days))
    _show(wanted, as_json)
    output.note(f"issued {count(len(wanted), 'certificate')} in {path}. Keep {path}/ca.key private, and back it all up")


@app.command()
def issue(
    nodes: Annotated[list[str], Argument(metavar="NODES", help="Names, a hostlist, or - for standard input.")],
    cluster: Annotated[str, Option(metavar="NAME", help="The `cluster` in their agents' configs.")],
    path: Dir = _FOLDER,
    days: Days = _DAYS,
    renew: Renew = False,
    reinstate: Annotated[bool, Option("--reinstate", help="Give revoked nodes a new key and certificate.")] = False,
    as_json: Json = False,
) -> None:
    """Give a certificate to each node that has none, or whose certificate is in the last third of its life.

    It also rewrites the broker's ACL.
    """
    names = _names(nodes, cluster)
    with _open(path) as folder:
        holders = [folder.ledger.entry(name, cluster) for name in names]
        barred = [holder.name for holder in holders if holder.revoked and not reinstate]
        allowed = (holder for holder in holders if reinstate or not holder.revoked)
        wanted = [holder for holder in allowed if renew or folder.needs_certificate(holder)]
        new_to_the_broker = any(holder.revoked or not holder.certificates for holder in wanted)
        folder.issue(wanted, timedelta(days))
    _show(wanted, as_json)
    kept = len(holders) - len(wanted) - len(barred)
    output.note(f"issued {count(len(wanted), 'certificate')} in {path}/nodes/{cluster}, and kept {kept:,}")
    if barred:
        output.note(f"left out {hostlist.compress(barred)}: revoked. Use --reinstate to let them back in")
    if new_to_the_broker:
        output.note(f"copy {path}/broker to the broker and reload it, or it will drop the new nodes' messages")


@app.command()
def revoke(
    nodes: Nodes = None,
    cluster: Annotated[str | None, Option(metavar="NAME", help="The nodes' cluster.")] = None,
    controller: Annotated[
        bool, Option("--controller", help="Revoke the controller's certificates. `pki init` then issues another.")
    ] = False,
    path: Dir = _FOLDER,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Revoke every certificate that these nodes were ever given, and take them out of the ACL."""
    if not (nodes or controller) or bool(nodes) != bool(cluster):
        raise Stop(Exit.BAD_INPUT, "name the nodes and their --cluster, or use --controller")
    names = _names(nodes, cluster) if nodes and cluster else []
    with _open(path) as folder:
        holders = [folder.ledger.entry(name, cluster) for name in names]
        holders += [folder.ledger.entry("controller")] if controller else []
        if unknown := [holder.identity for holder in holders if not holder.certificates]:
            raise Stop(
                Exit.BAD_INPUT, f"{path} has issued nothing to {some(unknown)}; nothing was revoked. {_IF_ENROLLED}"
            )
        if len(names) > ASK_ABOVE:
            confirm(f"revoke the certificates of {count(len(names), 'node')}", yes=yes)
        folder.revoke(holders)
    _show(holders, as_json)
    output.note(f"to take effect, copy {path}/broker to the broker and restart it")


@app.command()
def sync(path: Dir = _FOLDER, as_json: Json = False) -> None:
    """Put the enrolled certificates that the controller has revoked on the broker's revocation list.

    It is the only `pki` command that needs a controller.
    """
    from nodeward.api.client import Client

    everything = (each for cluster in Client().clusters() for each in Client(cluster=cluster.name).certificates())
    revoked = {each.serial: each.revoked_at for each in everything if each.revoked_at}
    with _open(path) as folder:
        new = sorted(revoked.keys() - folder.ledger.enrolled.keys())
        folder.revoke_enrolled(revoked)
    if as_json:
        print(json.dumps({"items": [{"serial": serial} for serial in new], "next": None}, indent=2))
    advice = f"; to take effect, copy {path}/broker to the broker and restart it" if new else ""
    output.note(f"added {count(len(new), 'certificate')} to the revocation list{advice}")


@app.command("list")
def list_certificates(path: Dir = _FOLDER, as_json: Json = False) -> None:
    """Show who holds a certificate, its state (valid, due, expired or revoked) and its last day."""
    with _open(path) as folder:
        _show(list(folder.ledger.holders.values()), as_json)


def _open(path: Path, *, create: bool = False) -> AbstractContextManager["Folder"]:
    from nodeward.pki.folder import open_folder  # here, so that other commands start without cryptography

    return open_folder(path, create=create)


def _names(nodes: list[str], cluster: str) -> list[str]:
    try:
        check_name(cluster)
        return [check_name(name) for name in hostlist.expand(",".join(read_nodes(nodes) or ()))]
    except ValueError as error:
        raise Stop(Exit.BAD_INPUT, str(error)) from None


def _hosts(given: Sequence[str] | None) -> list[str]:
    hosts = [host.strip() for each in given or () for host in each.split(",")]
    for host in hosts:
        try:
            ipaddress.ip_address(host)
        except ValueError:
            if not _DNS_NAME.fullmatch(host):
                message = f"{host!r} is not a host name or an IP address; leave out any scheme or port"
                raise Stop(Exit.BAD_INPUT, message) from None
    return sorted(set(hosts))


def _show(holders: Sequence["Holder"], as_json: bool) -> None:
    now = datetime.now(UTC)
    if as_json:
        items = [
            holder.model_dump(exclude={"certificates"})
            | {"identity": holder.identity, "state": holder.state(now)}
            | holder.certificates[-1].model_dump(mode="json", include={"serial", "expires_at"})
            for holder in holders
        ]
        print(json.dumps({"items": items, "next": None}, indent=2))
    elif holders:
        alike = defaultdict(list)
        for holder in holders:
            expires = f"{holder.certificates[-1].expires_at:%Y-%m-%d}"
            alike[holder.cluster, holder.state(now), expires, ",".join(holder.hosts) or None].append(holder.name)
        rows = [(hostlist.compress(names), *facts) for facts, names in alike.items()]
        output.table(("NAME", "CLUSTER", "STATE", "EXPIRES", "HOSTS"), rows)
