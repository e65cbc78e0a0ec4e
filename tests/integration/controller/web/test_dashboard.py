"""The dashboard in real Chromium, on a real controller and broker. The scheduler and the provider are simulated."""

import contextlib
import random
import re
from urllib.parse import parse_qsl, urlsplit

import pytest
from playwright.sync_api import expect

from nodeward_common import hostlist
from nodeward_common.protocol.health import CheckResult, Finding, Status
from tests.rigs.browser import Tab, chromium
from tests.rigs.dashboard_fleet import STUBBORN, DashboardFleet, Voices
from tests.rigs.mosquitto import Mosquitto
from tests.rigs.waiting import eventually

SIZE = 128
MARKUP = '<img src=x onerror="alert(1)"><script>alert(2)</script><a href="javascript:alert(3)">x</a>'
HOSTILE = f"{MARKUP} `nodeward status; reboot` {'W' * 150}"
PHONE = {"viewport": {"width": 360, "height": 740}, "has_touch": True, "is_mobile": True}
PAGES = ("overview", "nodes", "tests", "operations", "activity", "report")


def failing(check, message, **more):
    return CheckResult(name=check, status=Status.FAIL, message=message, **more)


def place(tab):
    return dict(parse_qsl(urlsplit(tab.page.evaluate("location.href")).fragment))


def wait_for_agents(controller):
    eventually(lambda: all(row[-1] == "reporting" for row in controller.get("clusters/prod/map")["nodes"]))


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def mosquitto(tmp_path_factory):
    with Mosquitto(tmp_path_factory.mktemp("broker")) as mosquitto:
        yield mosquitto


@pytest.fixture(scope="module")
def controller(tmp_path_factory, mosquitto):
    with DashboardFleet(tmp_path_factory.mktemp("controller"), mosquitto, SIZE) as controller:
        controller.wait_until_ready()
        yield controller


@pytest.fixture(scope="module")
def _voices(mosquitto, controller):
    with Voices(mosquitto) as voices:
        voices.report(controller.names)
        wait_for_agents(controller)
        yield voices


@pytest.fixture(autouse=True)
def voices(_voices, controller):
    """Every test leaves every node running."""
    yield _voices
    _voices.report(controller.names)
    for hold in controller.get("clusters/prod/holds")["items"]:
        controller.order("uncordon", hold["node"], hold=hold["name"])
    eventually(lambda: {tuple(row[2:4]) for row in controller.get("clusters/prod/map")["nodes"]} == {("running", "ok")})


@pytest.fixture
def visit(browser, controller):
    def visit(fragment="cluster=prod", user="alice", **options):
        tab = tabs.enter_context(contextlib.closing(Tab(browser, controller.url, **options)))
        tab.go(f"{fragment}&token={user}-token" if user else fragment)
        return tab

    with contextlib.ExitStack() as tabs:
        yield visit


def test_signing_in_and_out_leaves_no_token_in_the_url_or_a_cookie(visit, controller):
    tab = visit("cluster=prod&page=nodes&pool=b200", user=None)
    page, tab.excused = tab.page, ["401"]
    for token, complaint in (("wrong", "does not know that token"), ("“pasted”", "not a token")):
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text(complaint)
    page.get_by_label("Token").fill(" vera-token ")
    page.keyboard.press("Enter")
    expect(tab.panel("Results").get_by_role("heading")).to_have_text("32 nodes")
    tab.button("Sign out").click()
    assert page.evaluate("sessionStorage.length + localStorage.length") == 0

    secret = controller.post("tokens", name="visitor", role="viewer")["secret"]
    tab.go(f"token={secret}")
    expect(page.get_by_role("banner")).to_contain_text("visitor · viewer")
    assert (place(tab), page.context.cookies()) == ({"cluster": "prod"}, [])
    controller.post("tokens/visitor/revoke")
    expect(page.get_by_role("alert")).to_contain_text("revoked")


def test_the_event_stream_brings_a_fault_with_its_nodes_cause_and_next_step(visit, controller, voices):
    tab = visit()
    page = tab.page
    expect(page.locator("h1")).to_have_text("All 128 nodes are running")
    expect(page.locator(".link-state")).to_have_text("Live")
    expect(tab.panel("Problems")).to_contain_text("No node is failing")
    page.locator(".chart-plot").press("ArrowLeft")
    expect(page.locator(".chart-card")).to_contain_text("running")

    # The page's clock stops just after a poll, and then moves too little for another. Only an event can bring news.
    page.evaluate("window.stopped = Date.now(); Date.now = () => stopped; undefined")
    has_polled = "import('./static/core/live.js').then(({ read }) => read('clusters').receivedAt === stopped)"
    for _ in range(2):  # a read that spans the first jump looks slow, which makes the page hold back
        page.evaluate("stopped += 6000")
        eventually(lambda: page.evaluate(has_polled))
    voices.report(hostlist.expand("gpu[0065-0084]"), failing("infiniband", "port mlx5_2/1 is down"))
    eventually(lambda: controller.cluster()["counts"]["not_ready"] == 20)
    page.evaluate("stopped += 4000")

    expect(page.locator("h1")).to_have_text("20 of 128 nodes are not ready")
    page.evaluate("Date.now = () => stopped + performance.now(); undefined")
    expect(page).to_have_title("(20) prod · Nodeward")
    expect(page.get_by_label("What keeps it from being ready")).to_contain_text("Pool h100 has 20 of 96 nodes")
    problem = tab.panel("Problems").get_by_role("listitem")
    expect(problem).to_have_count(1)
    expect(problem).to_contain_text("infiniband: port mlx5_2/1 is down")
    expect(problem).to_contain_text("20 nodes · rack r03")
    expect(problem.locator("code")).to_contain_text("nodeward drain 'gpu[0065-0084]'")
    expect(tab.panel("Pools").get_by_role("img", name="76 running, 20 not ready")).to_be_visible()
    expect(tab.panel("Activity")).to_contain_text("port mlx5_2/1 is down")
    problem.get_by_role("link").click()
    expect(tab.panel("Results").get_by_role("heading")).to_have_text("20 nodes")


def test_the_activity_page_shows_the_kinds_that_it_filters_by_and_the_overview_spares_the_room(visit):
    tab = visit()
    expect(tab.panel("Activity").get_by_role("listitem").first).to_be_visible()
    expect(tab.panel("Activity").locator(".kind").first).to_be_hidden()
    tab.page.get_by_role("navigation").get_by_role("link", name="Activity").click()
    tab.page.get_by_label("Kind").fill("cluster.status")
    expect(tab.panel("Events").get_by_text("cluster.status", exact=True).first).to_be_visible()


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
    assert place(tab) == {"cluster": "prod", "page": "nodes", "q": "gpu[0095-0098]", "pool": "b200"}
    page.reload()
    expect(found).to_have_text("2 nodes")

    tab.button("Cordon").click()
    expect(tab.panel("Dry run")).to_contain_text("gpu[0097-0098]: would place the hold manual")
    page.keyboard.press("Escape")
    assert controller.get("clusters/prod/holds")["items"] == []
    expect(tab.button("Cordon")).to_be_focused()

    tab.button("Cordon").click()
    page.get_by_label("Reason").fill("new cables")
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
    expect(page.get_by_role("log")).to_contain_text(re.compile(f"{STUBBORN} is still held by .*rma"))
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
    page, tab.excused = tab.page, ["409", "404"]
    tab.button("Scale small").click()
    page.get_by_role("spinbutton").fill("3")
    expect(tab.panel("Dry run")).to_contain_text("above the max_count")
    expect(tab.button("Scale")).to_be_disabled()
    page.get_by_role("spinbutton").fill("2")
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
    page.get_by_label("Type lab to confirm").fill("lab")
    tab.button("Delete").click()
    expect(page.locator("h1")).to_have_text("Clusters")
    expect(page.get_by_role("alert")).to_contain_text("There is no cluster lab")


def test_the_map_works_by_keyboard_and_mouse_in_both_themes_and_marks_each_status(visit, controller, voices):
    voices.report(["gpu0010"], failing("gpu", "too hot"))
    controller.do("cordon", "gpu0050")
    tab = visit(color_scheme="dark")
    page, card = tab.page, tab.page.locator(".map-card")
    expect(page.get_by_label("Legend").get_by_role("listitem")).to_have_text(["running", "not ready", "cordoned"])
    page.locator(".map").focus()

    def press(key, node):
        page.keyboard.press(key)
        expect(card).to_contain_text(node)
        return tab.colours_under_cursor()

    def mark(pixels):
        """Where the cell is white, which is all that is left of it without colour."""
        return frozenset(at for at, pixel in enumerate(pixels) if min(pixel) > 235)

    healthy = press("Home", "gpu0097")
    failed, cordoned = press("n", "gpu0010"), press("n", "gpu0050")
    assert mark(failed)
    assert mark(cordoned)
    assert len({mark(healthy), mark(failed), mark(cordoned)}) == 3
    assert len(mark(failed) ^ mark(cordoned)) > len(mark(failed)) / 2
    expect(card).to_contain_text("cordoned · held")
    for key, node in (("p", "gpu0010"), ("ArrowDown", "gpu0018"), ("ArrowRight", "gpu0019"), ("End", "gpu0096")):
        press(key, node)

    tab.button("Use the light theme").click()
    page.reload()
    expect(page.locator("html")).to_have_css("color-scheme", "light")
    page.locator(".map").focus()
    assert sum(map(sum, press("Home", "gpu0097"))) > sum(map(sum, healthy))
    press("n", "gpu0010")
    cell = page.locator(".map-cursor").bounding_box()
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("gpu0010")
    page.go_back()
    tab.settle()
    page.mouse.click(cell["x"] + cell["width"] * 1.6, cell["y"] + cell["height"] / 2)
    expect(page.locator("h1")).to_have_text("gpu0011")


def test_hostile_text_stays_text_and_no_page_scrolls_sideways_on_a_phone(visit, controller, voices):
    finding = Finding(kind=MARKUP, status=Status.FAIL, message=HOSTILE, gpu_serial=MARKUP)
    voices.report(["gpu0007"], failing("gpu", HOSTILE, findings=[finding]))
    controller.node_shows("gpu0007", status="not_ready")
    tab = visit("cluster=prod&page=node&node=gpu0007", **PHONE)
    page = tab.page

    def is_inert():
        tab.settle()
        assert page.locator("body :is(script, [onerror], [href^=javascript]), main img").count() == 0
        assert page.locator("code", has_text="reboot").count() == 0
        assert tab.overflow() == 0

    tab.button("Cordon").tap()
    page.get_by_label("Reason").fill(HOSTILE)
    assert page.get_by_role("dialog").evaluate("(it) => it.scrollWidth - it.clientWidth") == 0
    tab.button("Cordon").tap()
    for name in ("Summary", "Checks", "Holds", "Timeline"):
        expect(tab.panel(name)).to_contain_text(MARKUP)
    expect(tab.panel("Holds")).to_contain_text(HOSTILE)
    is_inert()
    for name, panel in zip(PAGES, ("Problems", "Results", None, "Ended", "Events", None), strict=True):
        tab.go(f"cluster=prod&page={name}")
        expect(page.locator("[aria-current]")).to_have_text(name.title())
        if panel:
            expect(tab.panel(panel)).to_contain_text(MARKUP)
        is_inert()
    tab.go("cluster=prod")
    page.locator(".map canvas").tap(position={"x": 4, "y": 48})
    expect(page.locator(".map-card")).to_contain_text("gpu0097")
    is_inert()
    page.locator(".map-card").tap()
    expect(page.locator("h1")).to_have_text("gpu0097")
    tab.go(f"cluster={MARKUP}")
    expect(page.get_by_role("alert")).to_contain_text(MARKUP)
    is_inert()

    # Should a slip ever put text where markup goes, the browser refuses it.
    assert tab.complaints == []
    tab.excused = ["Trusted", "CSP: require-trusted-types-for"]
    assert page.evaluate("() => { try { document.body.innerHTML = 'x' } catch (error) { return error.name } }") == (
        "TypeError"
    )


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


def test_late_data_a_lost_broker_and_a_lost_controller_each_show_and_pass(visit, controller, mosquitto):
    tab = visit()
    page, state, banner = tab.page, tab.page.locator(".link-state"), tab.page.locator(".banner")
    tab.excused = ["net::ERR_"]
    tab.settle()

    page.route("**/map", lambda route: route.abort())
    page.evaluate("{ const now = Date.now; Date.now = () => now() + 120_000 }")
    expect(state).to_have_text("Stale")
    expect(banner).to_contain_text(re.compile(r"Updates are late.* up to 2m"))
    page.unroute("**/map")
    expect(state).to_have_text("Live")

    mosquitto.kill()
    expect(page.locator("h1")).to_have_text("Monitoring is impaired: broker")
    expect(tab.panel("Monitoring").get_by_role("listitem").filter(has=page.get_by_label("fail"))).to_contain_text(
        "Broker"
    )
    mosquitto.start()
    expect(page.locator("h1")).to_have_text("All 128 nodes are running")

    controller.kill()
    expect(state).to_have_text("Offline")
    expect(banner).to_contain_text(re.compile(r"No connection to the controller. What you see is up to .+ old"))
    expect(tab.panel("Pools")).to_contain_text("h100")
    controller.start()
    expect(state).to_have_text("Live")
    expect(banner).to_have_count(0)


@pytest.mark.slow
def test_a_frozen_controller_counts_as_lost(visit, controller):
    state = visit().page.locator(".link-state")
    expect(state).to_have_text("Live")
    controller.freeze()
    try:
        expect(state).to_have_text("Offline")
    finally:
        controller.thaw()
    expect(state).to_have_text("Live")


@pytest.mark.slow
def test_one_broken_node_in_ten_thousand_is_found(browser, broker, tmp_path):
    with (
        DashboardFleet(tmp_path, broker, 10_000) as controller,
        Voices(broker) as voices,
        contextlib.closing(Tab(browser, controller.url)) as tab,
    ):
        controller.wait_until_ready()
        voices.report(["gpu7321"], failing("gpu", "too hot"))
        tab.go("token=vera-token")
        page = tab.page
        expect(page.locator("h1")).to_have_text("1 of 10,000 nodes is not ready")
        page.get_by_role("application", name="Map of 10,000 nodes").press("End")
        expect(page.locator(".map-card")).to_contain_text("gpu7500")
        assert max(pixel[3] for pixel in tab.colours_under_cursor()) == 255
        assert page.locator("*").count() < 1000

        page.get_by_role("link", name="Not ready").click()
        expect(tab.panel("Results").get_by_role("row").last).to_contain_text("gpu: too hot")
        page.locator(".map").press("n")
        expect(page.locator(".map-card")).to_contain_text("gpu7321")
        red, green, _, _ = tab.colours_under_cursor()[2]
        assert red > green
