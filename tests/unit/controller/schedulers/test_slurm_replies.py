"""Replies that a small test cluster does not give, made by editing recorded ones."""

import json

import pytest

from nodeward_controller.schedulers.slurm import replies
from nodeward_controller.schedulers.slurm.client import SlurmError
from nodeward_controller.schedulers.slurm.replies import (
    count_gpus,
    parse_jobs,
    parse_listed_reservations,
    parse_nodes,
    parse_reservations,
)
from tests.rigs import REPOSITORY

RECORDED = REPOSITORY / "tests/data/slurm"
NODES = (RECORDED / "25.11-scontrol.json").read_text()


@pytest.fixture(autouse=True, params=["short", "long"])
def length(request, monkeypatch):
    """A long reply is cut down before it is parsed."""
    if request.param == "long":
        monkeypatch.setattr(replies, "_PARSED_AT_ONCE", 0)


def jobs_with(**changes):
    reply = json.loads((RECORDED / "25.11-squeue.json").read_text())
    reply["jobs"][0] |= changes
    return parse_jobs(json.dumps(reply))


def number(value):
    return {"set": True, "infinite": False, "number": value}


@pytest.mark.parametrize(
    ("state", "shown"),
    [
        (["RUNNING", "CONFIGURING"], "CONFIGURING"),
        (["RUNNING", "SIGNALING"], "RUNNING"),
        (["SUSPENDED"], "SUSPENDED"),
        (["CANCELLED", "COMPLETING"], "COMPLETING"),
        (["PENDING", "REQUEUED", "COMPLETING"], "COMPLETING"),
        ("RESIZING", "RESIZING"),
        (["INVENTED_LATER"], "INVENTED_LATER"),
        (["PENDING"], None),
        (["COMPLETED", "STAGE_OUT"], None),
        ("NODE_FAIL", None),
    ],
)
def test_a_job_occupies_its_nodes_unless_it_is_known_to_be_off_them(state, shown):
    assert [job.state for job in jobs_with(job_state=state)] == ([shown] if shown else [])


def test_a_limit_in_minutes_becomes_seconds():
    (job,) = jobs_with(time_limit=number(90), end_time=number(1_800_000_000))
    assert (job.time_limit, job.ends_at) == (5400, 1_800_000_000)


def test_a_slurmrestd_that_was_started_with_complex_values_is_read():
    (job,) = jobs_with(time_limit="Infinity", array_job_id=4711, array_task_id=0, het_job_id=None)
    assert (job.time_limit, job.label) == (None, "4711_0")


def test_a_user_whose_name_is_not_known_is_shown_by_id():
    assert jobs_with(user_name="", user_id=1042)[0].user == "uid 1042"


@pytest.mark.parametrize("changes", [{"nodes": "n[1-"}, {"nodes": ["n1"]}, {"job_state": []}, {"job_state": ""}])
def test_one_unreadable_job_fails_the_whole_read(changes):
    with pytest.raises(SlurmError):
        jobs_with(**changes)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not JSON"),
        (NODES[: len(NODES) // 2], "cut short"),
        ("[]", "unknown form at its top"),
        ('{"errors": [], "sinfo": []}', "unknown form at nodes"),
        (NODES.replace('"state"', '"status"'), "unknown form at nodes.0.state"),
        (NODES.replace('"reason"', '"why"'), "unknown form at nodes.0.reason"),
        (NODES.replace('"errors": []', '"errors": [{"error": "Partial result"}]'), "Partial result"),
        ((RECORDED / "error-numbered-0.json").read_text(), "^Failure to query node nope$"),
    ],
    ids=range(8),
)
def test_a_reply_that_is_not_a_whole_answer_is_an_error(text, cause):
    with pytest.raises(SlurmError, match=cause):
        parse_nodes(text)


@pytest.mark.parametrize(
    ("gres", "gpus"),
    [
        ("", 0),
        ("gpu", 1),
        ("gpu:8", 8),
        ("gpu:h100:8(S:0-1)", 8),
        ("gpu:a100:4(S:0,2),gpu:1g.10gb:14(S:1),shard:a100:32,gpu_mem:80G", 4),
        ("gpu:ampere:6(S:0-1),gpu:1g.10gb:28(S:0-1)", 6),
        ("gpu:nvidia_h100_80gb_hbm3_3g.40gb:2,gpu:a100_1g_5gb:7,gpu:a100_80gb:1,mps:100", 1),
        ("gpu:2080:no_consume:2", 2),
    ],
)
def test_gpus_are_counted_across_types(gres, gpus):
    assert count_gpus(gres) == gpus


def test_a_reservation_of_licenses_alone_has_no_nodes():
    listed = "ReservationName=lic StartTime=17 EndTime=99 Nodes=(null) NodeCnt=0 Flags=ANY_NODES Licenses=matlab:2"
    served = {"errors": [], "reservations": [{"name": "lic", "node_list": "", "start_time": number(17)}]}
    found = [*parse_listed_reservations(listed), *parse_reservations(json.dumps(served))]
    assert [(each.name, each.nodes, each.starts_at) for each in found] == [("lic", frozenset(), 17)] * 2


def test_half_a_surrogate_pair_in_a_field_that_is_not_read_does_no_harm():
    reply = json.loads(NODES)
    reply["nodes"][0]["extra"] = "\ud83d"
    assert parse_nodes(json.dumps(reply)) == parse_nodes(NODES)
