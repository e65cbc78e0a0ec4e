"""Reading the inputs of `policy replay`: a history of faults, and the rules to try on it."""

import itertools
import json
import math
from collections import defaultdict, deque
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import ValidationError, model_validator

from nodeward_common.api.resources import Event, Mode
from nodeward_common.config import ConfigError, Section, explain_invalid, load_config, read_text
from nodeward_common.protocol.health import Record
from nodeward_common.text import some
from nodeward_controller.config import ClusterConfig
from nodeward_controller.model.history.events import EventKind
from nodeward_controller.model.nodes.node import DEFAULT_POOL
from nodeward_controller.model.policy.replay import Fault, History
from nodeward_controller.model.policy.rules import Rules

_ABOUT_A_RESULT = {
    kind.code
    for kind in (
        EventKind.CHECK_FAILED,
        EventKind.CHECK_RECOVERED,
        EventKind.CHECK_UNKNOWN,
        EventKind.CHECK_STILL_FAILING,
    )
}


class _FaultType(Record):
    Level: str = ""
    Class: str = "fault"


class _TraceEntry(Record):
    node_id: str
    event_time: float
    """In days."""
    event_type: Literal["fault_start", "fault_end"]
    fault_type: _FaultType = _FaultType()


class _Change(NamedTuple):
    time: float
    node: str
    check: str
    begins: bool
    fatal: bool


class _Policy(Section):
    automation: Rules = Rules()

    @model_validator(mode="before")
    @classmethod
    def _skip_other_tables(cls, table: object) -> object:
        """But not unknown ones: a misspelt `automation` must not replay the defaults."""
        others = ClusterConfig.model_fields.keys() - cls.model_fields.keys()
        return {key: table[key] for key in table if key not in others} if isinstance(table, dict) else table


class _Policies(Record):
    """Only this much of a controller's config, whose other files need not be on this machine."""

    clusters: dict[str, _Policy] = {}


def read_rules(path: Path | None, cluster: str | None) -> Rules:
    rules = Rules()
    if path:
        clusters = load_config(path, _Policies).clusters
        name = next(iter(clusters)) if cluster is None and len(clusters) == 1 else cluster
        if name is None or name not in clusters:
            raise ConfigError(f"{path}: choose one of its clusters ({some(clusters) or 'it has none'}) with --cluster")
        rules = clusters[name].automation
    # The question is what it would do once switched on. Overrides that say `observe` stand.
    return rules.model_copy(update={"mode": Mode.CORDON}) if rules.mode is Mode.OBSERVE else rules


def read_history(path: Path, size: int | None) -> History:
    entries = _entries(path)
    lapses: list[_Change] = []
    if "node_id" in entries[0]:
        changes, pools, span = _from_trace(_validated(path, entries, _TraceEntry))
    else:
        changes, lapses, pools, span = _from_events(_validated(path, entries, Event))
    if not pools:
        raise ConfigError(f"{path}: no entry is about a node")
    if size is not None and size < len(pools):
        raise ConfigError(f"{path}: names {len(pools)} nodes, which is more than --nodes {size}")
    # Nodes that never appear are spread over the pools as those that do.
    unseen = zip(range((size or 0) - len(pools)), itertools.cycle(list(pools.values())))
    pools |= {f"(node {number})": pool for number, pool in unseen}
    faults, unmatched = _pair_up(changes, span[0])
    return History(faults, pools, span[1] - span[0], unmatched, _pair_up(lapses, span[0])[0])


def _entries(path: Path) -> list[dict[str, Any]]:
    """A JSON list, a page of the API, or JSON Lines."""
    text, position, entries = read_text(path).rstrip(), 0, []
    while position < len(text):
        while text[position].isspace():
            position += 1
        try:
            value, position = json.JSONDecoder().raw_decode(text, position)
        except json.JSONDecodeError as error:
            raise ConfigError(f"{path}: line {error.lineno}: not valid JSON: {error.msg}") from None
        items = value.get("items", [value]) if isinstance(value, dict) else value
        if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
            raise ConfigError(f"{path}: must be a list of events, as `nodeward events --all --json` prints")
        entries += items
    if not entries:
        raise ConfigError(f"{path}: has no events")
    return entries


def _validated(path: Path, entries: list[dict[str, Any]], model: type[Any]) -> list[Any]:
    valid = []
    for number, entry in enumerate(entries, 1):
        try:
            valid.append(model.model_validate(entry))
        except ValidationError as error:
            raise ConfigError(f"{path}: entry {number}: {'; '.join(explain_invalid(error, model))}") from None
    return valid


def _from_trace(trace: list[_TraceEntry]) -> tuple[list[_Change], dict[str, str], tuple[float, float]]:
    changes = [
        _Change(
            time=entry.event_time * 86400,
            node=entry.node_id,
            check=entry.fault_type.Class,
            begins=entry.event_type == "fault_start",
            fatal=entry.fault_type.Level == "Hardware Failure",
        )
        for entry in trace
    ]
    changes.sort(key=lambda change: (change.time, not change.begins))
    return changes, {entry.node_id: DEFAULT_POOL for entry in trace}, (changes[0].time, changes[-1].time)


def _from_events(events: list[Event]) -> tuple[list[_Change], list[_Change], dict[str, str], tuple[float, float]]:
    """The second list has when failing checks became unknown, and known again."""
    changes: list[_Change] = []
    lapses: list[_Change] = []
    unknown: set[tuple[str, str]] = set()
    pools: dict[str, str] = {}
    fatal_of_failing: dict[tuple[str, str], bool] = {}
    times: list[float] = []
    for event in sorted(events, key=lambda event: event.id):
        times.append(max([event.time.timestamp(), *times[-1:]]))  # ids order them, even where a clock has stepped
        if event.node is None:
            continue
        pools[event.node] = str(event.data.get("pool") or pools.get(event.node, DEFAULT_POOL))
        check, is_unknown = str(event.data.get("check")), event.kind == EventKind.CHECK_UNKNOWN.code
        if event.kind in _ABOUT_A_RESULT and is_unknown != ((event.node, check) in unknown):
            unknown ^= {(event.node, check)}
            lapses.append(_Change(times[-1], event.node, check, begins=is_unknown, fatal=False))
        if event.kind in (EventKind.CHECK_FAILED.code, EventKind.CHECK_RECOVERED.code):
            begins, fatal = event.kind == EventKind.CHECK_FAILED.code, bool(event.data.get("fatal"))
            if begins and fatal_of_failing.get((event.node, check)) == fatal:
                continue  # said again by a restarted controller
            if fatal_of_failing.pop((event.node, check), None) is not None:  # it has recovered, or has turned fatal
                changes.append(_Change(times[-1], event.node, check, begins=False, fatal=False))
            if begins:
                changes.append(_Change(times[-1], event.node, check, begins=True, fatal=fatal))
                fatal_of_failing[event.node, check] = fatal
    return changes, lapses, pools, (times[0], times[-1])


def _pair_up(changes: list[_Change], origin: float) -> tuple[list[Fault], int]:
    """A fault with no end lasts to the end of the history. Also returns how many ends have no start."""
    ends: defaultdict[tuple[str, str], deque[int]] = defaultdict(deque)
    begun: list[tuple[_Change, float]] = []
    unmatched = 0
    for change in changes:
        still_open = ends[change.node, "".join(change.check.casefold().split())]
        if change.begins:
            still_open.append(len(begun))
            begun.append((change, math.inf))
        elif still_open:
            index = still_open.popleft()
            begun[index] = (begun[index][0], change.time)
        else:
            unmatched += 1
    faults = [Fault(each.node, each.check, each.fatal, each.time - origin, end - origin) for each, end in begun]
    return faults, unmatched
