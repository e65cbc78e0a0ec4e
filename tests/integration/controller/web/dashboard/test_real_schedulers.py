"""Orders from the dashboard to real Kubernetes and Slurm, judged by what the schedulers recorded."""

import contextlib
import re

import pytest
from playwright.sync_api import expect

from tests.rigs.browser import PHONE, Tab, chromium, retype
from tests.rigs.dialogs import is_asked_again, open_order, shows, type_name
from tests.rigs.provider_controller import Lab
from tests.rigs.providers import RealProvider
from tests.rigs.site import evictions, pod_names
from tests.rigs.sunk import Sunk, group
from tests.rigs.virtual.controller import document
from tests.rigs.waiting import eventually

FORCE = "Evict pods that nothing will recreate"
EMPTYDIR = "Evict pods that keep data in an emptyDir"


@pytest.fixture(scope="module")
def browser(_sandbox):
    """On the sandbox's network, where the controllers listen."""
    with _sandbox.network(), chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser):
    def visit(controller, fragment="cluster=prod", **options):
        tab = tabs.enter_context(contextlib.closing(Tab(browser, controller.url, **options)))
        tab.go(f"{fragment}&token=alice-token")
        return tab

    with contextlib.ExitStack() as tabs:
        yield visit


def test_a_drain_names_the_budget_and_the_job_in_its_way_and_outlives_a_restart(cluster, start_controller, visit):
    kubernetes, slurm = cluster.kubernetes, cluster.slurm
    kubernetes.run_deployment("guarded", node="n1")
    kubernetes.add_pdb("guarded")
    job = slurm.run_job("n1")
    controller = start_controller()
    tab = visit(controller)
    page, tab.excused = tab.page, ["net::ERR_"]
    open_order(tab, "prod", "n1", "Drain")
    shows(tab, "blocked by 1", "waits for 1", "disruption budget default/guarded", str(job))

    controller.kill()
    tab.button("Drain").click()
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("does not answer")
    controller.start().wait_until_ready()
    tab.button("Drain").click()
    obstacles = tab.panel("Under way").locator(".workloads > li")
    expect(obstacles).to_have_text([re.compile("default/guarded.*blocks a drain"), re.compile(f"{job}.*waited for")])
    assert (kubernetes.cordoned("n1"), "DRAIN" in slurm.state("n1"), slurm.job_state(job)) == (True, True, "RUNNING")

    controller.kill()
    expect(page.locator(".link-state")).to_have_text("Offline")
    kubernetes.kubectl("delete", "pdb", "guarded")
    controller.start()
    expect(obstacles).to_have_text([re.compile(f"{job}.*waited for")])
    slurm.run("scancel", str(job))
    expect(page.get_by_role("log").get_by_label("succeeded")).to_be_visible()
    assert pod_names(kubernetes, "n1") == set()
    assert [each["kind"] for each in controller.get("operations")["items"]] == ["drain"]


def test_each_eviction_checkbox_frees_its_own_workload_on_a_phone(cluster, start_controller, visit):
    kubernetes, slurm = cluster.kubernetes, cluster.slurm
    kubernetes.run_pod("bare", "n2")
    kubernetes.run_deployment("cache", node="n2", volumes=[{"name": "data", "emptyDir": {}}])
    job = slurm.run_job("n2", "--requeue")
    tab = visit(start_controller(), **PHONE)
    page = tab.page
    open_order(tab, "prod", "n2", "Drain")
    shows(tab, "blocked by 2", "would not begin to evict")
    for box, left in ((FORCE, "cache"), (EMPTYDIR, "bare")):
        page.get_by_label(box).tap()
        shows(tab, "blocked by 1")
        expect(tab.panel("Dry run").get_by_role("listitem").filter(has_text="blocks a drain")).to_contain_text(left)
        page.get_by_label(box).tap()
        shows(tab, "blocked by 2")
    assert (evictions(kubernetes), kubernetes.cordoned("n2")) == ([], False)

    for box in (FORCE, EMPTYDIR, "Requeue the Slurm jobs"):
        page.get_by_label(box).tap()
    shows(tab, "3 evictions")
    tab.button("Drain").tap()
    expect(page.get_by_role("log").get_by_label("succeeded")).to_be_visible()
    assert (pod_names(kubernetes, "n2"), slurm.job_state(job)) == (set(), "PENDING")


def test_outside_cordons_are_lifted_only_with_the_tick_and_only_those_that_were_shown(cluster, start_controller, visit):
    kubernetes, slurm = cluster.kubernetes, cluster.slurm
    controller = start_controller()
    kubernetes.kubectl("cordon", "n3")
    tab = visit(controller, "cluster=prod&page=node&node=n3")
    page, tab.excused = tab.page, ["409"]
    tab.tab_to(tab.button("Uncordon"))
    page.keyboard.press("Enter")
    shows(tab, "would stay")
    page.keyboard.press("Enter")
    expect(page.get_by_role("log").get_by_label("still held")).to_be_visible()
    assert kubernetes.cordoned("n3")

    page.keyboard.press("Enter")  # the focus is back on the button
    tab.tab_to(page.get_by_label("Also lift a cordon made outside Nodeward"))
    page.keyboard.press("Space")
    shows(tab, "would be lifted")
    slurm.drain("n3", "carol: bad DIMM")
    eventually(lambda: "bad DIMM" in str(controller.node("n3")))
    page.keyboard.press("Enter")
    is_asked_again(tab, "bad DIMM")
    assert (kubernetes.cordoned("n3"), "DRAIN" in slurm.state("n3")) == (True, True)
    tab.tab_to(tab.button("Uncordon"))
    page.keyboard.press("Enter")
    expect(tab.panel("Holds")).to_contain_text("Nothing holds this node")
    assert (kubernetes.cordoned("n3"), "DRAIN" in slurm.state("n3")) == (False, False)


def test_a_sunk_pool_grows_at_once_and_shrinks_only_as_shown_and_by_name(kubernetes, start_controller, visit):
    with Sunk(kubernetes) as sunk:
        sunk.grant()
        sunk.create(group("h100", 1))
        sunk.label("n1", "h100")
        controller = start_controller(sunk={"allow_scaling": True})
        tab = visit(controller)
        page, tab.excused = tab.page, ["409"]
        tab.button("Scale h100").click()
        retype(page.get_by_role("spinbutton"), "2")
        shows(tab, "from 1 to 2")
        page.keyboard.press("Enter")
        expect(page.get_by_role("log")).to_contain_text(re.compile("Scale h100 from 1 to 2 nodes.*now asks for"))
        assert sunk.counts() == {"h100": 2}

        tab.button("Scale h100").click()
        retype(page.get_by_role("spinbutton"), "3")
        shows(tab, "from 2 to 3")
        sunk.set_groups(group("h100", 12))
        controller.shows("clusters/prod/pools/h100", node_count=12)
        page.keyboard.press("Enter")
        is_asked_again(tab, "from 12 to 3", "destroys 9 machines")
        expect(tab.button("Scale")).to_be_disabled()
        assert sunk.counts() == {"h100": 12}
        type_name(tab, "h100")
        page.keyboard.press("Enter")
        eventually(lambda: sunk.counts() == {"h100": 3})


def test_a_slow_build_a_failed_one_and_a_cancelled_scale_down_each_say_how_they_stand(
    tmp_path, broker, sandbox, slurm, visit
):
    settings = f'slurm = {{conf = "{slurm.conf}", poll_interval = "300ms"}}\n'
    with (
        RealProvider(tmp_path, broker, sandbox, slurm=slurm) as provider,
        Lab(tmp_path, broker, provider, settings) as lab,
    ):
        provider.hang("create")
        lab.post("apply", document=document(gpu=1))
        tab = visit(lab, "cluster=train")
        page, tab.excused = tab.page, ["net::ERR_"]  # the controller goes before the tab does
        expect(tab.panel("Under way")).to_contain_text(re.compile("Create train.*having 1 machine made"))
        tab.button("Cancel Create train").click()
        expect(page.get_by_role("dialog")).to_contain_text("Every machine that it has made so far is destroyed")
        tab.button("Back").click()
        provider.release()
        expect(tab.panel("Under way").get_by_role("listitem")).to_have_count(0)

        provider.fail("create", message="quota <b>exceeded</b>")
        tab.button("Scale gpu").click()
        retype(page.get_by_role("spinbutton"), "2")
        tab.button("Scale").click()
        expect(page.get_by_role("log").get_by_label("failed")).to_be_visible()
        expect(page.get_by_role("log")).to_contain_text(re.compile("Scale gpu from 1 to 2 nodes.*quota <b>exceeded"))
        expect(tab.panel("Pools")).to_contain_text("quota <b>exceeded</b>")
        assert provider.nodes() == ["train-gpu-1"]

        job = slurm.run_job("train-gpu-1")
        tab.button("Scale gpu").click()
        retype(page.get_by_role("spinbutton"), "0")
        shows(tab, "waits for 1", str(job))
        type_name(tab, "gpu")
        tab.button("Scale").click()
        tab.panel("Under way").get_by_role("link", name="Scale gpu from 1 to 0 nodes").click()
        eventually(lambda: "DRAIN" in slurm.state("train-gpu-1"))
        tab.button("Cancel Drain train-gpu-1").click()
        expect(page.get_by_role("dialog")).to_contain_text(re.compile("a step of “Scale gpu.*return to service"))
        tab.button("Cancel the operation").click()
        expect(tab.panel("Operation").get_by_label("failed")).to_be_visible()
        expect(page.locator("main")).not_to_contain_text("holds stay")
        eventually(lambda: "DRAIN" not in slurm.state("train-gpu-1"))
        assert (provider.nodes(), slurm.job_state(job)) == (["train-gpu-1"], "RUNNING")
