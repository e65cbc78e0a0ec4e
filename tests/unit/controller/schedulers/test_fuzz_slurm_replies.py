"""Whatever Slurm answers, it is a SlurmError, or something that the rest of the controller can use."""

import contextlib
import json
from datetime import UTC, datetime

import pytest
from hypothesis import given

from nodeward_controller.model.drain.desired_state import DesiredState
from nodeward_controller.schedulers.slurm import replies, states
from nodeward_controller.schedulers.slurm.client import SlurmError, SlurmNode
from tests.rigs import REPOSITORY
from tests.rigs.fuzzing import bounded, fuzz, mangled_json, with_each_extreme

RECORDED = REPOSITORY / "tests/data/slurm"
NODE_FIELDS = ("name", "state", "reason", "partitions", "comment", "reason_set_by_user", "next_state_after_reboot")
JOB_FIELDS = ("job_id", "job_state", "nodes", "name", "user_name", "time_limit", "end_time", "batch_flag", "requeue")
OURS = {
    "state": ["IDLE", "DRAIN"],
    "reason": "nodeward: a fan; ticket 7 [manual,rma]",
    "gres": "gpu:a:2(S:0-1),gpu:h100:8",
}


@pytest.fixture(autouse=True, scope="module", params=["short", "long"])
def length(request):
    """A long reply is cut down before it is parsed."""
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "long":
            patch.setattr(replies, "_PARSED_AT_ONCE", 0)
        yield


def first_of(name: str, items: str, fields, **changes) -> dict:
    """Only the fields that are read, so that no change is wasted."""
    item = json.loads((RECORDED / name).read_text())[items][0]
    return {"errors": [], items: [{field: item[field] for field in fields} | changes]}


NODES = [
    first_of("25.11-scontrol.json", "nodes", NODE_FIELDS, **OURS),
    first_of("v0.0.39-nodes.json", "nodes", NODE_FIELDS),
]
JOBS = [
    first_of("25.11-squeue.json", "jobs", JOB_FIELDS, job_state=["RUNNING"], nodes="gpu[01-04,7]"),
    first_of("v0.0.39-jobs.json", "jobs", JOB_FIELDS, job_state="RUNNING", time_limit=60, end_time=1_800_000_000),
]
REFUSALS = [json.loads((RECORDED / name).read_text()) for name in ("update-refused.json", "error-numbered-0.json")]


@fuzz(80)
@with_each_extreme(NODES)
@given(mangled_json(NODES))
def test_a_node_that_was_read_can_be_listed_and_only_our_own_drain_is_lifted(payload):
    reply = payload.decode(errors="replace")
    with bounded(), contextlib.suppress(SlurmError):
        for node in replies.parse_nodes(reply):
            listing = states.listing(node, unresponsive=False)
            assert 0 <= listing.gpus < 2**64
            assert (listing.problem or "").isprintable()
            assert all(f"{claim.by}{claim.detail}".isprintable() for claim in listing.claims)
            assert states.update_for(node, DesiredState(releasing=True)) is None or node.reason.startswith("nodeward: ")


@fuzz(80)
@with_each_extreme(JOBS)
@given(mangled_json(JOBS))
def test_a_job_that_was_read_can_be_shown(payload):
    reply = payload.decode(errors="replace")
    with bounded(), contextlib.suppress(SlurmError):
        for job in replies.parse_jobs(reply):
            node = SlurmNode(min(job.nodes), "MIXED", frozenset(), "", (), "", 0)
            (workload,) = states.workloads(node, [job], requeue=True)
            assert all(text.isprintable() for text in (str(workload.why), *workload.why.fields.values()))
            assert workload.time_limit is None or workload.time_limit > 0
            assert workload.ends_at is None or datetime.fromtimestamp(workload.ends_at, UTC)


@fuzz(50)
@given(mangled_json(REFUSALS))
def test_a_reply_passes_for_accepted_only_with_an_empty_list_of_errors(payload):
    reply = payload.decode(errors="replace")
    with bounded(), contextlib.suppress(SlurmError):
        replies.check_accepted(reply)
        assert json.loads(reply)["errors"] == []
