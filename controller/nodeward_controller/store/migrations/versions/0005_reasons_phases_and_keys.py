"""Reasons become codes, a repair stores its phase, mutes get a scope, and idempotency keys a table of their own."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa
from alembic import op

from nodeward_controller.store.migrating import progress

revision = "0005"
down_revision = "0004"

Json = dict[str, Any]

_ROWS_AT_ONCE = 1000
_TELL_EVERY = 20 * _ROWS_AT_ONCE
_NEEDS_PERSON = "needs a person: "
_CODES_THAT_STEPS_READ = {
    "the roll is stopping": "roll_stopping",
    "called off, as ": "machine_stays",
    " has placed the hold ": "machine_stays",
}

_controllers = sa.table("controllers", sa.column("id"), sa.column("document"))
_leases = sa.table("leases", sa.column("holder", sa.Text))
_clusters = sa.table("cluster_intents", sa.column("cluster"), sa.column("document"))
_sightings = sa.table("sightings", sa.column("cluster"), sa.column("node"), sa.column("document"))
_intents = sa.table("node_intents", sa.column("cluster"), sa.column("node"), sa.column("document"))
_operations = sa.table(
    "operations", sa.column("number"), sa.column("id"), sa.column("finished", sa.Boolean), sa.column("document")
)


def upgrade() -> None:
    database = op.get_bind()
    _depose_running_controllers(database)
    keys = op.create_table(
        "keyed_requests",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("operation", sa.Text, nullable=False),
        sa.Column("fingerprint", sa.Text, nullable=False),
    )
    intents = {(row.cluster, row.node): json.loads(row.document) for row in database.execute(sa.select(_intents))}
    unfinished = database.execute(sa.select(_operations).where(~_operations.c.finished))
    orders = {row.id: json.loads(row.document)["order"] for row in unfinished}
    rewrite = sa.update(_operations).where(_operations.c.id == sa.bindparam("key"))
    for batch in _all_operations(database):
        # The key used to decide the operation's id.
        keyed = [{"id": it["id"], "operation": it["id"], "fingerprint": it["fingerprint"]} for it in batch]
        op.bulk_insert(keys, [each for each in keyed if each["fingerprint"]])
        rows = [{"key": each["id"], "document": json.dumps(_operation(each, orders, intents))} for each in batch]
        database.execute(rewrite, rows)
    for (cluster, node), intent in intents.items():
        if intent["repair"] or intent["holds"]:
            new = (_intent(intent) if intent["repair"] else intent) | {
                "serials": _serials(database, cluster, node) if intent["holds"] else ""
            }
            row = sa.update(_intents).where(_intents.c.cluster == cluster, _intents.c.node == node)
            database.execute(row.values(document=json.dumps(new)))
    for cluster, document in database.execute(sa.select(_clusters)).all():
        row = sa.update(_clusters).where(_clusters.c.cluster == cluster)
        database.execute(row.values(document=json.dumps(_cluster(json.loads(document)))))


def _cluster(old: Json) -> Json:
    """A trip, a spent budget and a mute used to cover fatal faults too."""
    mutes = [each | {"scope": {"check": check}, "fatal": True} for check, each in old["mutes"].items()]
    return old | {"mutes": mutes, "tripped_fatal": old["tripped"], "spent_fatal": old["spent"]}


def _serials(database: sa.Connection, cluster: str, node: str) -> str:
    document = database.scalar(sa.select(_sightings.c.document).filter_by(cluster=cluster, node=node))
    with contextlib.suppress(ValueError, KeyError):  # a damaged sighting is skipped when the controller reads it
        if document and (summary := json.loads(document)["summary"]):
            return str(summary["serials"])
    return ""


def _depose_running_controllers(database: sa.Connection) -> None:
    """They would go on writing the old shapes. Under another id each stops, and is replaced as in a failover."""
    database.execute(sa.update(_leases).values(holder=_leases.c.holder + "-0004"))
    for row in database.execute(sa.select(_controllers)).all():
        member = json.loads(row.document) | {"id": f"{row.id}-0004"}
        renamed = sa.update(_controllers).where(_controllers.c.id == row.id)
        database.execute(renamed.values(id=member["id"], document=json.dumps(member)))


def _all_operations(database: sa.Connection) -> Iterator[list[Json]]:
    query, after = sa.select(_operations).order_by(_operations.c.number).limit(_ROWS_AT_ONCE), 0
    total, done = database.scalar(sa.select(sa.func.count()).select_from(_operations)), 0
    while rows := database.execute(query.where(_operations.c.number > after)).all():
        if done % _TELL_EVERY == 0:
            progress(f"rewriting the operations: {done:,} of {total:,}")
        yield [json.loads(row.document) for row in rows]
        after, done = rows[-1].number, done + len(rows)


def _operation(old: Json, orders: dict[str, Json], intents: dict[tuple[str, str], Json]) -> Json:
    kind, order = old["kind"], old["order"]
    new = {key: value for key, value in old.items() if key not in ("message", "fingerprint")} | {
        "reason": order.get("reason", ""),
        "hold": order["hold"] if kind in ("cordon", "drain", "repair", "maintain") else None,
        "gathers": kind == "apply" or (len(old["nodes"]) > 1 and kind != "roll"),
        "leads": kind in ("repair", "roll", "maintain"),
        "cause": _cause(kind, old["message"]),
        "ending": old["ending"] and {"state": old["ending"]["state"], "cause": _cause(kind, old["ending"]["message"])},
    }
    if kind == "maintain":
        new["order"] = orders.get(old["parent"], order)
    if kind == "replace" and old["actor"] != "automation":
        holds = intents.get((old["cluster"], old["nodes"][0]), {}).get("holds", ())
        seen = [f"hold/{hold['name']}" for hold in holds if hold["placed"]["clock"] <= old["accepted"]["clock"]]
        new["order"] = {"overrides": [*seen, "cordon/kubernetes", "cordon/slurm"]}
    return new


def _cause(kind: str, message: str) -> Json | None:
    codes = (code for words, code in _CODES_THAT_STEPS_READ.items() if words in message)
    return _reason(message, next(codes, "quoted") if kind in ("maintain", "replace") else "quoted")


def _intent(old: Json) -> Json:
    repair = old["repair"]
    repair |= {
        "phase": _phase(repair),
        "attempts": [each | {"failure": _reason(each["failure"])} for each in repair["attempts"]],
        "suspicion": _reason(repair["suspicion"]),
        "given_up": _reason(repair["given_up"]),
        "validated_at": repair["validated_at"] or 0.0,
    }
    del repair["for_good"]
    if old["episode"] and (repair["drained"] or repair["given_up"]):
        old["episode"]["drain_started"] = True
    for hold in old["holds"]:
        if hold["name"] in ("auto", "repairing") and repair["given_up"] and hold["reason"].startswith(_NEEDS_PERSON):
            hold |= {"reason": hold["reason"].removeprefix(_NEEDS_PERSON), "needs_person": True}
    return old


def _phase(repair: Json) -> str:
    if repair["operation"] is None:
        return "idle"
    if repair["given_up"]:
        return "failed" if repair["for_good"] else "stalled"
    if repair["attempts"] and repair["attempts"][-1]["ended_at"] is None:
        return "remediating"
    if repair["validated_at"] is not None:
        return "probation"
    return "validating" if repair["validation"] else "diagnosing"


def _reason(text: str | None, code: str = "quoted") -> Json | None:
    return {"code": code, "template": "{text}", "fields": {"text": text}} if text else None
