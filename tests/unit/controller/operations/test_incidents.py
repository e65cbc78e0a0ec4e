"""Incidents from their first sign to their end, on a virtual clock, with the real store."""

import asyncio
from dataclasses import replace

import pytest

from nodeward_common.protocol.health import CheckResult, Finding, Gpu, Status
from nodeward_common.protocol.messages import Outcome
from nodeward_controller.fleet.incidents import job_watch
from nodeward_controller.model.history.events import EventKind
from nodeward_controller.model.incidents import faults
from nodeward_controller.model.nodes.identity import MachineIdentity
from nodeward_controller.model.nodes.observations import Listing
from nodeward_controller.schedulers.base import SchedulerError
from nodeward_controller.store.incident_store import IncidentFilter
from nodeward_controller.web import incident_views
from tests.rigs.virtual.controller import NAME
from tests.rigs.virtual.fleet import EVERYTHING, MONDAY_NOON, VirtualFleet

pytestmark = pytest.mark.looptime

LINE = "NVRM: Xid (PCI:0000:18:00): 79, pid=1, name=train, GPU has fallen off the bus."


def lose_gpu(fleet, node="n0", *cured_by, pci="0000:18:00", serial=None):
    agent = fleet.agents[node]
    found = Finding(kind="xid", code=79, pci=pci, status=Status.FAIL, fatal=True, message=LINE, gpu_serial=serial)
    agent.checks["kernel"] = CheckResult(name="kernel", status="fail", message="Xid 79", fatal=True, findings=[found])
    agent.cured_by = set(cured_by)


def with_own_serials(fleet):
    for name, agent in fleet.agents.items():
        agent.gpu = agent.gpu.model_copy(update={"serial": f"serial-{name}"})
    return fleet


async def incidents(fleet, **keys):
    await fleet.wait(2)
    found = await fleet.store.incidents.find(NAME, IncidentFilter(keys=keys), None, 100)
    return [incident_views.incident(each, fleet.clock.wall()) for each in reversed(found)]


async def report(fleet, since=MONDAY_NOON, until=None):
    return await fleet.manager.metering.report(since, until or fleet.clock.wall(), None)


def pods(fleet, node="n0"):
    return [pod.workload.name for pod in fleet.pods(node)]


async def test_an_incident_keeps_the_line_the_serial_and_the_pods_through_a_reboot_and_a_restart():
    async with with_own_serials(VirtualFleet()) as fleet:
        ran = pods(fleet)
        lose_gpu(fleet, "n0", "reboot")
        await fleet.goes_out_and_returns()
        await fleet.wait(5)
        fleet.crash()
        (incident,) = await incidents(fleet)
        assert (incident.id, incident.check, incident.category) == (1, "kernel", "kernel: xid 79")
        assert [each.message for each in incident.findings] == [LINE]
        assert [gpu.serial for gpu in incident.gpus] == ["serial-n0"]
        assert [(job.id, job.state, job.notice) for job in incident.workloads] == [
            (it, "evicted", "sent") for it in ran
        ]
        assert [name for name, _ in fleet.scheduler().notices] == ran
        kinds = [each.kind for each in incident.actions]
        assert kinds[:2] == ["hold.placed", "write.cordoned"]
        assert {"repair.attempt", "repair.worked", "hold.released", "write.uncordoned"} < set(kinds)
        seconds = (incident.ended_at - incident.began_at).total_seconds()
        assert (incident.outcome, incident.gpu_hours_lost) == ("returned", round(seconds / 3600, 4))
        for keys in ({"serial": "serial-n0"}, {"user": "demo"}, {"job": ran[0]}, {"job": "TRAIN", "user": "demo"}):
            assert await incidents(fleet, **keys) == [incident]
        assert await incidents(fleet, serial="serial-n1") == await incidents(fleet, job="train", user="eve") == []


@pytest.mark.parametrize("crash_in", range(1, 16, 2))
async def test_a_crash_at_any_point_leaves_one_incident_and_collects_and_tells_at_most_once(crash_in):
    async with VirtualFleet(1) as fleet:
        ran, fleet.agents["n0"].offers = pods(fleet), (*EVERYTHING, "collect")
        await fleet.wait(1)
        fleet.crash_in = crash_in
        lose_gpu(fleet, "n0", "reboot")
        await fleet.goes_out_and_returns()
        (incident,) = await incidents(fleet)
        assert (fleet.crashes, incident.outcome, [job.id for job in incident.workloads]) == (1, "returned", ran)
        told = [name for name, _ in fleet.scheduler().notices]
        assert len(told) == len(set(told))
        assert fleet.actions() == ["collect", "reboot", "validate"]


async def test_a_pod_that_dies_before_the_fault_is_confirmed_is_in_it_and_a_later_one_is_not():
    async with VirtualFleet(1, mode="observe", confirm_after=20) as fleet:
        ran = pods(fleet)
        fleet.agents["n0"].break_down("gpu")
        await fleet.wait(3)
        fleet.pods("n0")[0].gone_at = 0.0
        await fleet.until_event("fault.confirmed")
        await fleet.wait(2)
        fleet.add_job("n0")
        await fleet.wait(30)
        (incident,) = await incidents(fleet)
        assert [(job.id, job.state) for job in incident.workloads] == [
            *zip(ran, ("gone", "running", "running"), strict=True)
        ]
        assert (incident.confirmed_at - incident.began_at).total_seconds() == pytest.approx(20, abs=1)
        assert not fleet.scheduler().notices, "nothing is written in observe mode"


@pytest.mark.parametrize(("mode", "setting", "told"), [("observe", True, 3), ("cordon", False, 0), ("cordon", None, 3)])
async def test_tell_owners_overrules_the_mode(mode, setting, told):
    async with VirtualFleet(1, mode=mode, tell_owners=setting) as fleet:
        lose_gpu(fleet)
        await fleet.wait(700)
        assert len(fleet.scheduler().notices) == told


@pytest.mark.parametrize(("before", "after", "told"), [(None, True, 3), (True, None, 0)])
async def test_a_reload_takes_up_tell_owners(before, after, told):
    async with VirtualFleet(1, mode="observe", tell_owners=before) as fleet:
        await fleet.reload(tell_owners=after)
        lose_gpu(fleet)
        await fleet.wait(700)
        assert len(fleet.scheduler().notices) == told


async def test_the_notice_has_the_name_of_a_sites_check_and_not_its_output():
    async with VirtualFleet(1) as fleet:
        fleet.agents["n0"].checks["filer"] = CheckResult(name="filer", status="fail", message="filer.internal is away")
        _, text = (await fleet.until(lambda: fleet.scheduler().notices))[0]
        assert ("filer" in text, "internal" in text, "It is not known whether" in text) == (True, False, True)


async def test_a_job_on_many_nodes_that_share_a_fault_is_told_once():
    async with VirtualFleet(3, mode="cordon") as fleet:
        for node in fleet.agents:
            fleet.add_job(node)
            fleet.agents[node].break_down("infiniband")
        await fleet.wait(60)
        assert [name for name, _ in fleet.scheduler().notices].count("41") == 1
        assert len(await incidents(fleet, job="41")) == 3
        assert (await report(fleet)).total.jobs_hit == 10


async def test_a_scheduler_that_cannot_list_jobs_delays_nothing_and_the_incident_says_so(monkeypatch):
    async def refuse(_nodes):
        raise SchedulerError("403: pods is forbidden")

    async with VirtualFleet(1, mode="cordon") as fleet:
        with monkeypatch.context() as patch:
            patch.setattr(fleet.scheduler(), "affected_jobs", refuse)
            lose_gpu(fleet)
            (incident,) = await incidents(fleet)
            assert fleet.scheduler().closed() == {"n0"}
            assert (incident.workloads, "403" in incident.workloads_unknown) == ([], True)
        await fleet.wait(15)
        (incident,) = await incidents(fleet)
        assert (len(incident.workloads), incident.workloads_unknown) == (3, None)


async def test_nothing_is_asked_about_a_healthy_fleet_or_once_an_incident_is_over(monkeypatch):
    async with VirtualFleet(3) as fleet:
        asked, jobs = [], fleet.scheduler().affected_jobs
        monkeypatch.setattr(fleet.scheduler(), "affected_jobs", lambda nodes: asked.extend(nodes) or jobs(nodes))
        await fleet.wait(100)
        assert asked == []
        lose_gpu(fleet, "n0", "reboot")
        await fleet.goes_out_and_returns()
        await fleet.wait(20)
        assert set(asked) == {"n0"}
        asked.clear()
        await fleet.wait(200)
        assert (asked, fleet.manager.cluster.incidents) == ([], {})


async def test_a_repeat_faults_time_to_detect_is_its_own():
    async with VirtualFleet(1) as fleet:
        for _ in range(2):
            lose_gpu(fleet, "n0", "reboot")
            await fleet.goes_out_and_returns()
            await fleet.wait(5)
            await fleet.manager.editor.edit(
                lambda draft: draft.set_intent(
                    node := draft.cluster.node("n0"), replace(draft.intent(node), repair=None)
                )
            )
        assert [each["detected_in"] for each in await fleet.events("fault.confirmed")] == [0, 0]
        total = (await report(fleet)).total
        assert (total.faults, total.time_to_detect.p95) == (2, 0)
        assert [(each.serial, each.faults) for each in total.worst_gpus] == [("111", 2)]


async def test_a_relapse_in_observe_mode_opens_the_incident_again_and_the_time_between_is_not_lost():
    async with VirtualFleet(1, mode="observe", probation=500) as fleet:
        for healthy_for in (100, 600):
            fleet.agents["n0"].break_down("gpu")
            await fleet.wait(36)
            fleet.agents["n0"].heal()
            await fleet.wait(healthy_for)
        (incident,) = await incidents(fleet)
        assert (incident.outcome, incident.gpu_hours_lost) == ("returned", pytest.approx(0.02, abs=0.0005))
        assert (await report(fleet)).total.unplanned_gpu_hours == pytest.approx(0.02, abs=0.0005)


async def test_the_report_counts_a_fault_from_before_and_keeps_planned_time_apart():
    async with VirtualFleet(3, mode="cordon") as fleet:
        lose_gpu(fleet)
        await fleet.wait(360)
        since = fleet.clock.wall()
        await fleet.hold("n1", "fans")
        await fleet.hold("n0", "rma")
        await fleet.wait(180)
        await fleet.release("n1", "fans")
        await fleet.wait(180)
        found = await report(fleet, since)
        total, previous = found.total, found.previous
        assert (total.faults, total.faults_from_before, total.worst_nodes[0].out_seconds) == (1, 1, 360)
        losses = {(each.cause, each.planned): each.gpu_hours for each in total.losses}
        assert losses == pytest.approx({("kernel: xid 79", False): 0.1, ("hold fans", True): 0.05}, abs=0.0005)
        assert (previous.faults, previous.faults_from_before, previous.jobs_hit) == (1, 0, 3)
        assert (previous.unplanned_gpu_hours, previous.planned_gpu_hours) == pytest.approx((0.1, 0), abs=0.0005)


async def test_a_replaced_node_keeps_its_incident_which_names_the_successor():
    async with VirtualFleet(0) as fleet:
        old = await fleet.machine_of_ours()
        lose_gpu(fleet, old)
        (event,) = await fleet.until_event("node.replaced", 600)
        (incident,) = await incidents(fleet)
        assert (incident.node, incident.outcome, incident.successors) == (old, "replaced", fleet.nodes)
        assert (event["node"], event["successors"]) == (old, fleet.nodes)
        assert (await report(fleet)).total.worst_nodes[0].gone


async def test_a_new_machine_inherits_no_faults_with_its_name():
    async with VirtualFleet(1, mode="cordon") as fleet:
        lose_gpu(fleet)
        await fleet.wait(5)
        fleet.agents["n0"].reboot()
        fleet.scheduler().add("n0", Listing(pool="gpu", identity=MachineIdentity(machine_id="another")))
        await fleet.wait(60)
        lose_gpu(fleet)
        old, new = await incidents(fleet)
        assert (old.outcome, old.machine, new.outcome, new.machine) == ("replaced", "m-1", "open", "another")
        assert [each.faults for each in (await report(fleet)).total.worst_nodes] == [1, 1]


@pytest.mark.parametrize(("still_fails", "outcomes"), [(False, ["replaced"]), (True, ["replaced", "open"])])
async def test_a_new_machine_is_closed_for_its_own_report_and_not_for_the_last_of_the_old_one(still_fails, outcomes):
    async with VirtualFleet(1, mode="cordon") as fleet:
        lose_gpu(fleet)
        await fleet.wait(5)
        fleet.scheduler().add("n0", Listing(pool="gpu", identity=MachineIdentity(machine_id="another")))
        await fleet.wait(0.1)
        assert fleet.node("n0").holds == []
        if not still_fails:
            fleet.agents["n0"].reboot()
        await fleet.wait(20)
        assert ([each.outcome for each in await incidents(fleet)], fleet.node("n0").schedulable) == (
            outcomes,
            not still_fails,
        )


async def test_a_faulty_gpu_that_turns_up_in_another_node_warns_for_as_long_as_it_is_there():
    def warning(node):
        return next((each.message for each in fleet.node(node).checks if each.status is Status.WARN), None)

    async with with_own_serials(VirtualFleet(2, mode="cordon")) as fleet:
        one, other = fleet.agents.values()
        lose_gpu(fleet)
        await fleet.wait(5)
        fleet.crash()
        await fleet.wait(30)
        one.gpu, other.gpu = other.gpu, one.gpu
        assert "serial-n0 was faulty in n0, in incident 1" in await fleet.until(lambda: warning("n1"))
        assert (warning("n0"), fleet.node("n1").schedulable) == (None, True)
        fleet.crash()
        await fleet.wait(30)
        stays = await fleet.store.incidents.placements(NAME, ["serial-n0"])
        assert [(each.node, each.until is None) for each in stays] == [("n0", False), ("n1", True)]
        assert len(await fleet.events("gpu.moved")) == 1
        fleet.swap_gpu("n1")
        await fleet.until(lambda: not warning("n1"))
        assert all(each.until for each in await fleet.store.incidents.placements(NAME, ["serial-n0"]))
        await fleet.wait(5)
        await fleet.store.expire(keep=1)
        assert len(await fleet.store.incidents.placements(NAME, ["serial-n0", "serial-n1"])) == 3


async def test_the_notes_on_a_node_that_had_an_incident_outlast_the_feed():
    async with VirtualFleet(2, mode="cordon") as fleet:
        lose_gpu(fleet)
        for node in ("n0", "n1"):
            fleet.manager.cluster.record(EventKind.NOTE_ADDED(node=node, incident=None, text="RMA 4711"))
        await fleet.wait(30)
        assert len(await fleet.events("note.added")) == 2
        await fleet.store.expire(keep=1)
        assert [event["node"] for event in await fleet.events("note.added")] == ["n0"]
        assert await fleet.events("fault.confirmed") == []


async def test_machines_that_have_always_shared_a_serial_get_no_warning():
    async with VirtualFleet(2, mode="cordon") as fleet:
        await fleet.wait(2)
        lose_gpu(fleet)
        await fleet.wait(5)
        fleet.crash()
        fleet.agents["n1"].reboot()
        await fleet.wait(60)
        assert (fleet.node("n1").health, await fleet.events("gpu.moved")) == ("ok", [])


@pytest.mark.parametrize("outcome", [Outcome.FAILED, Outcome.UNKNOWN])
async def test_collect_runs_once_on_the_empty_node_and_its_failure_stops_no_repair(outcome):
    async with VirtualFleet(1) as fleet:
        agent = fleet.agents["n0"]
        agent.offers, agent.outcomes["collect"] = (*EVERYTHING, "collect"), [outcome]
        agent.break_down("gpu", "reboot")
        await fleet.goes_out_and_returns()
        assert fleet.done == [("n0", action, 0) for action in ("collect", "reset-gpu", "reboot", "validate")]
        assert (await incidents(fleet))[0].collected.error == "as scripted"


async def test_a_restart_of_a_daemon_collects_nothing():
    async with VirtualFleet(1, evict_after=300) as fleet:
        fleet.agents["n0"].offers = (*EVERYTHING, "collect")
        fleet.agents["n0"].break_down("kubelet", "restart-kubelet")
        await fleet.goes_out_and_returns()
        assert fleet.actions() == ["restart-kubelet"]
        assert (await report(fleet)).total.jobs_interrupted == 0


async def test_a_restart_does_not_tell_a_job_on_many_nodes_again():
    async with VirtualFleet(3, mode="cordon") as fleet:
        for node in ("n2", "n1", "n0"):
            fleet.add_job(node)
            fleet.agents[node].break_down("infiniband")
            await fleet.wait(10)
        fleet.crash()
        await fleet.wait(200)
        assert [name for name, _ in fleet.scheduler().notices].count("41") == 1
        first, *others = (each.workloads[-1] for each in await incidents(fleet, job="41"))
        assert (first.notice, ["incident 1 " in each.notice_error for each in others]) == ("sent", [True, True])


async def test_a_later_fault_elsewhere_does_not_tell_a_job_again():
    async with VirtualFleet(3, mode="cordon") as fleet:
        for node, pause in (("n0", 400), ("n1", 220), ("n2", 300)):
            if node != "n2":
                fleet.add_job(node)
            fleet.agents[node].break_down("infiniband")
            await fleet.wait(pause)
        assert [name for name, _ in fleet.scheduler().notices].count("41") == 1


@pytest.mark.parametrize("serial", [None, "old"])
async def test_the_gpu_that_takes_a_faulty_ones_slot_is_not_blamed(serial):
    async with VirtualFleet(1, mode="cordon", probation=500) as fleet:
        agent = fleet.agents["n0"]
        agent.gpu = Gpu(index=0, pci="0000:2a:00.0")
        lose_gpu(fleet, pci="0000:3b:00", serial=serial)
        await fleet.wait(5)
        agent.gpu = Gpu(index=0, pci="0000:3b:00.0", serial="new", uuid="GPU-new")
        agent.heal()
        agent.reboot()
        await fleet.wait(60)
        (incident,) = await incidents(fleet)
        assert (incident.outcome, [(gpu.serial, gpu.uuid) for gpu in incident.gpus]) == ("open", [(serial, None)])


async def test_a_new_gpu_that_fails_in_the_same_slot_is_on_record_too_and_one_that_is_back_says_more():
    async with VirtualFleet(1, mode="cordon", probation=500) as fleet:
        agent = fleet.agents["n0"]
        lose_gpu(fleet)
        await fleet.wait(5)
        agent.heal()
        agent.gpu = agent.gpu.model_copy(update={"vbios": "96"})
        await fleet.wait(5)
        agent.gpu = agent.gpu.model_copy(update={"serial": "222", "vbios": "97"})
        lose_gpu(fleet, serial="222")
        (incident,) = await incidents(fleet)
        assert [(gpu.serial, gpu.vbios) for gpu in incident.gpus] == [("111", "96"), ("222", "97")]


async def test_odd_text_in_a_finding_is_kept_once_and_its_gpu_can_be_shown():
    async with VirtualFleet(1, mode="cordon") as fleet:
        for count in (1, 2):
            odd = Finding(kind="k" * 9000, status="fail", count=count, message="two\nlines", gpu_serial="1\0" * 900)
            fleet.agents["n0"].checks["gpu"] = CheckResult(name="gpu", status="fail", fatal=True, findings=[odd])
            await fleet.wait(5)
        (incident,) = await incidents(fleet)
        assert [(len(each.kind), each.count) for each in incident.findings] == [(100, 2)]
        store = fleet.store.incidents
        (serial,) = await store.serials(NAME, "", 9, faulty=True)
        assert incident_views.gpu(serial, [], (await store.of_gpus(NAME, [serial]))[serial]).serial == serial


@pytest.mark.parametrize(("silent_for", "detected_in"), [(100, 100), (250, 0)])
async def test_a_machine_that_long_outlives_its_agent_was_not_lost_all_that_time(monkeypatch, silent_for, detected_in):
    monkeypatch.setattr(faults, "_NOTICED_WITHIN", 200)
    async with VirtualFleet(1, mode="observe") as fleet:
        await fleet.wait(5)
        fleet.agents["n0"].running, ran = False, pods(fleet)
        await fleet.wait(silent_for - 10)
        fleet.pods("n0")[0].gone_at = 0.0
        await fleet.wait(10)
        fleet.cut_power("n0")
        await fleet.until_event("fault.confirmed")
        (incident,) = await incidents(fleet)
        assert (incident.confirmed_at - incident.began_at).total_seconds() == pytest.approx(detected_in, abs=20)
        assert [job.id for job in incident.workloads] == (ran if detected_in else ran[1:])


async def test_a_confirmed_fault_is_read_before_the_nodes_that_only_show_a_sign(monkeypatch):
    async def slowly(nodes):
        await asyncio.sleep(2)
        return await jobs(nodes)

    monkeypatch.setattr(job_watch, "_NODES_AT_ONCE", 1)
    async with VirtualFleet(9, confirm_after=500) as fleet:
        jobs, ran = fleet.scheduler().affected_jobs, pods(fleet)
        monkeypatch.setattr(fleet.scheduler(), "affected_jobs", slowly)
        for node in list(fleet.agents)[1:]:
            fleet.agents[node].break_down("infiniband")
        await fleet.wait(2)
        lose_gpu(fleet)
        await fleet.wait(60)
        (incident,) = await incidents(fleet)
        assert [job.id for job in incident.workloads] == ran


async def test_a_fault_is_new_only_in_the_period_in_which_it_is_confirmed():
    async with VirtualFleet(1, mode="observe", confirm_after=20) as fleet:
        fleet.agents["n0"].break_down("gpu")
        await fleet.wait(10)
        since = fleet.clock.wall()
        await fleet.wait(30)
        found = await report(fleet, since)
        figures = [
            (it.jobs_hit, it.time_to_detect.count, it.faults_from_before) for it in (found.previous, found.total)
        ]
        assert figures == [(0, 0, 0), (3, 1, 0)]
