"""What every command that changes something does: confirm, send, and follow or preview."""

import contextlib
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import typer

from nodeward.api.changes import Changes, node_names
from nodeward.api.client import Client
from nodeward.arguments.bundles import Manner, Target
from nodeward.arguments.options import aimed, read_nodes
from nodeward.errors import NodewardError, Refused
from nodeward.terminal import output
from nodeward.terminal.exits import Exit, Stop
from nodeward.terminal.previews import at_stake, show_preview
from nodeward.terminal.progress import follow
from nodeward_common import hostlist
from nodeward_common.api.resources import Operation, Preview
from nodeward_common.text import count, one_line

ASK_ABOVE = 10
_OUTDATED = "do_something_else"
_FOR_LATER = ("planned", "begins_at")


class Change(Protocol):
    """Given the client or its dry run, it makes the call."""

    def __call__(self, changes: Changes[Any], /, *, if_digest: str | None) -> Any: ...


class NodeChange(Protocol):
    def __call__(self, changes: Changes[Any], nodes: list[str], /, *, if_digest: str | None) -> Any: ...


class Question(NamedTuple):
    action: Callable[[Preview], str]
    is_needed: Callable[[Preview], bool] = lambda _preview: True


def act(verb: str, target: Target, manner: Manner, change: NodeChange) -> Operation | None:
    """Returns the operation if it was followed to its success."""
    client = Client(cluster=target.cluster)
    operation = begin(client, verb, target, manner, change)
    return see_through(client, operation, manner) if operation else None


def begin(client: Client, verb: str, target: Target, manner: Manner, change: NodeChange) -> Operation | None:
    """None for a dry run."""
    names = names_of(client, target)

    def on_nodes(changes: Changes[Any], /, *, if_digest: str | None) -> Any:
        return change(changes, names, if_digest=if_digest)

    def action(preview: Preview) -> str:
        return f"{verb} {count(len(preview.nodes), 'node')} of {client.cluster_name()} ({nodes_of(preview)})"

    question = Question(action) if len(names) > ASK_ABOVE and not manner.yes else None
    operation = submit(client, manner, on_nodes, question)
    if operation and operation.cause and operation.cause.code in _FOR_LATER and not manner.as_json:
        detach = "" if manner.no_wait else ", and Ctrl-C does not cancel it"
        output.note(one_line(f"{operation.message}; `{aimed('nodeward plans')}` lists it{detach}"))
    return operation


def submit(client: Client, manner: Manner, change: Change, question: Question | None) -> Operation | None:
    """None for a dry run. With a `question`, the order's dry run is shown first."""
    if manner.dry_run:
        _show_dry_run(change(client.dry_run, if_digest=None), as_json=manner.as_json)
        return None
    # Whoever gives a digest has seen the dry run, and agreed to it.
    if question and manner.if_digest is None and (preview := _rehearse(client, change, yes=manner.yes)):
        if not manner.yes:
            return _ask_and_send(client, change, question, preview, quiet=manner.as_json)
        if not manner.as_json:
            _show_aside(preview)
    operation: Operation = change(client, if_digest=manner.if_digest)
    return operation


def _rehearse(client: Client, change: Change, *, yes: bool) -> Preview | None:
    """A drain's dry run fails if a scheduler cannot be read. The order itself would wait for that."""
    try:
        preview: Preview = change(client.dry_run, if_digest=None)
    except NodewardError as error:
        if type(error) is not NodewardError:
            raise
        if yes:
            return None
        raise Stop(Exit.FAILED, f"{error}\nto go ahead without a dry run, add --yes") from None
    return preview


def _ask_and_send(client: Client, change: Change, question: Question, preview: Preview, *, quiet: bool) -> Operation:
    """A yes holds only for what was shown, so the question comes again even if less is at stake by then.

    An order that needed no question is held to its dry run too, or it might come to need one unasked.
    """
    asks = False
    while True:
        asks = asks or question.is_needed(preview)
        if asks or not quiet:
            _show_aside(preview)
        stakes = ", ".join(at_stake(preview))
        confirm(question.action(preview) + (f", with {stakes}" if stakes else ""), yes=not asks)
        try:
            operation: Operation = change(client, if_digest=preview.digest)
        except Refused as refusal:
            if not (refusal.cause and refusal.cause.code == _OUTDATED):
                raise
            output.note(f"\n{refusal}:")
            preview = change(client.dry_run, if_digest=None)
        else:
            return operation


def _show_aside(preview: Preview) -> None:
    with contextlib.redirect_stdout(sys.stderr):  # standard output is for the outcome
        show_preview(preview)


def _show_dry_run(preview: Preview, *, as_json: bool) -> None:
    if as_json:
        output.as_json(preview)
        return
    show_preview(preview)
    if preview.digest:  # an order that its idempotency key has begun already has none
        output.line(f"digest: {preview.digest}")
    output.note("dry run: nothing was changed")


def nodes_of(preview: Preview) -> str:
    """Short enough for a question, above which they are all listed."""
    return one_line(hostlist.compress(each.node for each in preview.nodes), 200)


def names_of(client: Client, target: Target) -> list[str]:
    """Spelt out, so that what is confirmed is just what is sent."""
    named = read_nodes(target.nodes)
    if target.pool is None and target.rack is None and target.labels is None:
        if named is None:
            raise Stop(Exit.BAD_INPUT, "no node is named; give NODES, --pool, --rack or -l")
        return node_names(named)
    if not (found := client.node_summaries(named, pool=target.pool, rack=target.rack, selector=target.labels)):
        raise Stop(Exit.BAD_INPUT, "no node matches")
    return [node.name for node in found]


def see_through(client: Client, operation: Operation, manner: Manner) -> Operation | None:
    """Returns the operation if it was followed to its success."""
    if not manner.no_wait:
        return follow(client, operation, manner.timeout, as_json=manner.as_json)
    command = aimed(f"nodeward op wait {operation.id}")
    output.outcome(operation, f"{operation.kind} accepted; follow it with `{command}`", in_json=manner.as_json)
    return None


def confirm(action: str, *, yes: bool) -> None:
    if yes:
        return
    if not sys.stdin.isatty():
        raise Stop(Exit.REFUSED, f"to {action}, add --yes")
    try:
        agreed = typer.confirm(f"Really {one_line(action)}?", err=True)
    except typer.Abort:
        agreed = False
        output.note("")  # Ctrl-C leaves the cursor on the question's line
    if not agreed:
        raise Stop(Exit.REFUSED, "nothing was done")
