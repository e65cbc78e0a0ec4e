"""Orders, from the button to what the controller stored."""

import random
import re

from playwright.sync_api import expect

from nodeward_common import hostlist
from nodeward_common.protocol.health import Finding, Status
from tests.rigs.browser import retype
from tests.rigs.dashboard_fleet import STUBBORN, failing


def test_filters_live_in_the_url_and_an_order_reaches_just_the_nodes_found(visit, controller):
    tab = visit()
    page, found = tab.page, tab.panel("Results").get_by_role("heading")
    tab.settle()
    page.keyboard.press("/")
    expect(found).to_have_text("128 nodes")
    expect(tab.button("Cordon")).to_have_count(0)
    expect(page.get_by_role("searchbox")).to_be_focused()
    page.keyboard.type("gpu[0095-0098]")
    expect(found).to_have_text("4 nodes")
    page.get_by_label("pool").select_option("b200")
    assert tab.place() == {"cluster": "prod", "page": "nodes", "q": "gpu[0095-0098]", "pool": "b200"}
    page.reload()
    expect(found).to_have_text("2 nodes")

    tab.button("Cordon").click()
    expect(tab.panel("Dry run")).to_contain_text("gpu[0097-0098]: would place the hold manual")
    page.keyboard.press("Escape")
    assert controller.get("clusters/prod/holds")["items"] == []
    expect(tab.button("Cordon")).to_be_focused()

    tab.button("Cordon").click()
    retype(page.get_by_label("Reason"), "new cables")
    tab.button("Cordon").click()
    expect(page.get_by_role("log")).to_contain_text("succeeded on 2 of 2 nodes")
    holds = [(hold["node"], hold["reason"], hold["actor"]) for hold in controller.get("clusters/prod/holds")["items"]]
    assert holds == [("gpu0097", "new cables", "alice"), ("gpu0098", "new cables", "alice")]
    expect(tab.panel("Results").get_by_role("row").filter(has_text="new cables")).to_have_count(2)


def test_a_node_is_read_drained_and_released_and_a_blocked_drain_names_its_pod(visit, controller, voices):
    xid = Finding(kind="xid", status=Status.FAIL, message="fallen off the bus", pci="0000:48:00.0", gpu_serial="S-77")
    voices.report([STUBBORN], failing("kernel", "GPU 3: Xid 79", fatal=True, findings=[xid]))
    tab = visit(f"cluster=prod&page=node&node={STUBBORN}")
    page = tab.page
    expect(tab.panel("Checks").get_by_role("listitem").first).to_contain_text(re.compile("Xid 79.*serial S-77.*fatal"))
    expect(tab.panel("GPUs").get_by_role("row").filter(has_text="fail")).to_contain_text("0000:48:00.0")
    expect(tab.panel("What runs here").get_by_role("listitem")).to_have_count(4)

    tab.button("Drain").click()
    expect(tab.panel("Dry run")).to_contain_text("3 evictions")
    expect(tab.panel("Dry run").get_by_role("listitem").first).to_contain_text("blocks a drain")
    page.get_by_label("Evict pods that nothing will recreate").check()
    sent = {"nodes": [STUBBORN], "force": True, "delete_emptydir_data": False}
    digest = controller.post("clusters/prod/drain", user="alice", dry_run=True, **sent)["digest"]
    with page.expect_request(lambda it: it.method == "POST" and "dry_run" not in it.post_data) as order:
        tab.button("Drain").click()
    assert order.value.post_data_json == sent | {"if_digest": digest}
    expect(tab.panel("Under way")).to_contain_text(re.compile("blocked · alice.*3 of 4.*train/checkpoint-0"))
    expect(tab.panel("Timeline")).to_contain_text("evicted pod")

    tab.button(f"Cancel Drain {STUBBORN}").click()
    tab.button("Cancel the operation").click()
    expect(tab.panel("Under way")).to_have_count(0)
    assert controller.holds(STUBBORN) == ["manual"]

    controller.do("cordon", STUBBORN, hold="rma")
    tab.button("Uncordon").click()
    expect(tab.panel("Dry run")).to_contain_text("the hold rma by alice would stay")
    tab.button("Uncordon").click()
    expect(page.get_by_role("log")).to_contain_text(re.compile(f"{STUBBORN} stays closed: .*rma"))
    tab.button("Release rma").click()
    tab.button("Release").click()
    expect(tab.panel("Holds")).to_contain_text("Nothing holds this node")
    page.get_by_role("link", name="Operations", exact=True).click()
    expect(tab.panel("Ended")).to_contain_text("cancelled · alice")


def test_a_repair_that_needs_a_person_stays_in_view_and_the_report_counts_it(visit, controller, voices):
    voices.report(["gpu0120"], failing("kernel", "GPU 3: Xid 79", fatal=True))
    controller.node_shows("gpu0120", status="not_ready")
    tab = visit("cluster=prod&page=node&node=gpu0120")
    tab.button("Repair").click()
    expect(tab.panel("Dry run")).to_contain_text("gpu0120")
    tab.button("Repair").click()
    expect(tab.page.get_by_role("log").get_by_label("failed")).to_be_visible()  # as its agent offers no action

    tab.page.get_by_role("link", name="Report").click()
    report = controller.get("clusters/prod/report?since=604800")["total"]
    assert report["needed_person"] == 1
    expect(tab.panel("Whole cluster")).to_contain_text(f"Faults{report['faults']}1 needed a person")
    expect(tab.panel("By pool").locator(".lead strong")).to_have_text(["b200", "h100"])
    expect(tab.panel("Worst nodes").get_by_role("row").filter(has_text="gpu0120")).to_contain_text("kernel")
    expect(tab.page.get_by_role("log")).to_contain_text("Repair gpu0120")


def test_an_order_whose_answer_is_lost_is_not_carried_out_twice(visit, controller):
    tab = visit("cluster=prod&page=node&node=gpu0011")
    tab.excused = ["net::ERR_FAILED"]
    tab.button("Cordon").click()
    expect(tab.button("Cordon")).to_be_enabled()
    tab.page.route("**/cordon", lambda route: (route.fetch(), route.abort()), times=1)
    tab.button("Cordon").click()
    expect(tab.page.get_by_role("alert")).to_contain_text("may have arrived")
    tab.button("Cordon").click()
    expect(tab.page.get_by_role("log")).to_contain_text("Cordon gpu0011")
    assert [each["nodes"] for each in controller.get("operations")["items"]].count(["gpu0011"]) == 1


def test_each_role_sees_its_own_buttons_and_scale_and_retry_delete_work(visit, controller):
    pool = {"name": "small", "instance_type": "cpu", "count": 1, "max_count": 2}
    controller.wait_for(controller.post("apply", document={"name": "lab", "provider": "simulated", "pools": [pool]}))
    viewer = visit("", user="vera")
    viewer.page.get_by_role("link", name="lab").click()
    expect(viewer.panel("Pools")).to_contain_text("small")
    expect(viewer.page.get_by_role("banner")).to_contain_text("vera · viewer")
    expect(viewer.page.locator("[aria-haspopup]")).to_have_count(0)
    viewer.go("cluster=lab&page=node&node=cpu01")
    viewer.settle()
    expect(viewer.page.locator("[aria-haspopup]")).to_have_count(0)
    viewer.page.close()

    tab = visit("cluster=lab")
    page, tab.excused = tab.page, ["409", "404", "400"]  # a count is empty between two keys
    tab.button("Scale small").click()
    retype(page.get_by_role("spinbutton"), "3")
    expect(tab.panel("Dry run")).to_contain_text("above the max_count")
    expect(tab.button("Scale")).to_be_disabled()
    retype(page.get_by_role("spinbutton"), "2")
    tab.button("Scale").click()
    expect(page.locator("h1")).to_have_text("All 2 nodes are running")

    tab.go("cluster=lab&page=node&node=cpu01")
    expect(page.locator("[aria-haspopup]")).to_have_text(["Cordon", "Drain", "Plan drain", "Repair", "Replace"])
    tab.button("Replace").click()
    expect(tab.panel("Dry run")).to_contain_text("Replace cpu01 in pool small")
    tab.go("cluster=lab")
    expect(page.get_by_role("dialog")).to_have_count(0)

    controller.wait_until_ready("lab")
    controller.wait_for(controller.post("clusters/lab/delete"), "failed")  # as work runs there
    expect(page.locator("h1")).to_have_text("The cluster could not be deleted")
    expect(tab.button("Retry delete")).to_have_count(0)
    tab.go("cluster=lab&token=root-token")
    tab.button("Retry delete").click()
    page.get_by_label("even if work is running").check()
    expect(tab.panel("Dry run")).to_contain_text("cpu[01-02]: would be destroyed")
    expect(tab.button("Delete")).to_be_disabled()
    retype(page.get_by_label("Type lab to confirm"), "lab")
    tab.button("Delete").click()
    expect(page.locator("h1")).to_have_text("Clusters")
    expect(page.get_by_role("alert")).to_contain_text("There is no cluster lab")


def test_hostlists_mean_in_the_browser_what_they_mean_to_the_controller(visit):
    """Orders travel as hostlists, so a difference would drain the wrong node."""
    dice = random.Random(8)
    shapes = ("gpu{}", "gpu{:03}", "r{}n1", "r1n{:02}", "{}", "ip-10-0-{}.example", "login")
    everyone = sorted({shape.format(number) for shape in shapes for number in (*range(14), 99, 100, 101)})
    samples = [dice.sample(everyone, dice.randint(2, 60)) for _ in range(200)]
    answers = visit(user=None).page.evaluate(
        """async ([samples, lists, everyone]) => {
            const { compress, matcher } = await import('./static/core/hostlist.js');
            return samples.map((names, at) => [compress(names), everyone.filter(matcher(lists[at]))]);
        }""",
        [samples, [hostlist.compress(names) for names in samples], everyone],
    )
    for names, (compressed, matched) in zip(samples, answers, strict=True):
        assert sorted(hostlist.expand(compressed)) == matched == sorted(names)
