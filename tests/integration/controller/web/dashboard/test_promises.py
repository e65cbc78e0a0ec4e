"""An order does what its dialog showed or nothing, and no mute passes for health. Each test has nodes of its own."""

import contextlib
import re

import pytest
from playwright.sync_api import expect

from tests.rigs.browser import Tab, retype
from tests.rigs.busy_demo import busy_demo
from tests.rigs.dialogs import is_asked_again, open_order, shows, type_name
from tests.rigs.waiting import eventually


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    with busy_demo(tmp_path_factory.mktemp("home")) as demo:
        yield demo


@pytest.fixture
def tab(browser, demo):
    with contextlib.closing(Tab(browser, demo.url)) as tab:
        tab.excused = ["409"]
        tab.go(f"cluster=demo&token={demo.token}")
        tab.settle()
        yield tab


def test_a_muted_failure_shows_on_every_page(tab, demo):
    page = tab.page
    demo.fault("gpu09", "cable")
    demo.alice.mute_check("infiniband", "2h", nodes="gpu09", reason="<b>flapping</b>")
    expect(page.locator("h1")).to_have_text("1 node has a muted finding")
    expect(tab.panel("Problems")).to_contain_text("None, apart from what is muted: infiniband")
    expect(tab.panel("Muted")).to_contain_text(
        re.compile(r"infiniband on gpu09<b>flapping</b>alice · (2h|1h 5\dm) left")
    )
    expect(page.get_by_label("Legend")).to_contain_text("muted finding")
    page.locator(".map").focus()
    page.keyboard.press("End")
    eventually(lambda: page.keyboard.press("n") or "gpu09" in page.locator(".map-card").inner_text())
    expect(page.locator(".map-card")).to_contain_text("running · health muted")

    page.keyboard.press("Enter")
    expect(tab.panel("Summary")).to_contain_text(re.compile("health muted.*port 1 is down"))
    expect(tab.panel("Muted")).to_contain_text("infiniband on gpu09")
    demo.bob.wait(demo.bob.cordon("gpu09"))
    tab.go("cluster=demo&page=nodes&q=gpu09")
    expect(tab.panel("Results").get_by_role("row").last).to_contain_text("cordonedmuted")

    demo.alice.unmute_check("infiniband")
    expect(tab.panel("Results").get_by_role("row").last).to_contain_text("not readyfail")


def test_a_scale_destroys_no_machine_but_the_one_that_it_showed(tab, demo):
    tab.button("Scale cpu").click()
    retype(tab.page.get_by_role("spinbutton"), "7")
    shows(tab, "cpu08: ", "destroys 1 machine")
    type_name(tab, "cpu")
    demo.fault("cpu03", "kubelet")
    eventually(lambda: demo.alice.node("cpu03").status == "not_ready")
    tab.page.keyboard.press("Enter")
    is_asked_again(tab, "cpu03: ")
    tab.page.keyboard.press("Enter")  # as a key that is held down would
    type_name(tab, "cpu")
    expect(tab.button("Scale")).to_be_enabled()
    assert [each for each in demo.alice.operations() if each.kind == "scale"] == []

    tab.button("Scale").click()
    expect(tab.page.get_by_role("log")).to_contain_text("pool cpu has 7 nodes")
    assert ("cpu03" in demo.pool("cpu"), "cpu08" in demo.pool("cpu")) == (False, True)


def test_a_scale_that_showed_growth_destroys_nothing(tab, demo):
    size = len(demo.pool("cpu"))
    tab.button("Scale cpu").click()
    retype(tab.page.get_by_role("spinbutton"), str(size + 1))
    shows(tab, f"from {size} to {size + 1}")
    demo.bob.wait(demo.bob.scale_pool("cpu", size + 4))
    tab.button("Scale").dblclick()
    is_asked_again(tab, f"from {size + 4} to {size + 1}", "destroys 3 machines")
    assert [node.status for node in demo.alice.nodes(pool="cpu")] == ["running"] * (size + 4)


def test_a_dry_run_of_other_inputs_cannot_be_confirmed_even_if_it_comes_last(tab, demo):
    page, held_back = tab.page, []
    size = len(demo.pool("cpu"))
    tab.button("Scale cpu").click()
    shows(tab)
    page.route("**/scale", lambda route: held_back.append(route))

    def ask_about(field, text, **wanted):
        retype(field, text)
        expect(tab.button("Scale")).to_be_disabled()
        field.press("Enter")

        def asked():
            page.evaluate("0")  # routes are handed over only while the page is spoken to
            return [each for each in held_back if wanted.items() <= each.request.post_data_json.items()]

        return eventually(asked)[-1]

    smaller = ask_about(page.get_by_role("spinbutton"), "1", count=1)
    larger = ask_about(page.get_by_role("spinbutton"), "20", count=20)
    explained = ask_about(page.get_by_label("Reason"), "more", count=20, reason="more")
    with page.expect_request_finished():
        larger.continue_()
    expect(tab.button("Scale")).to_be_disabled()
    explained.continue_()
    shows(tab, f"from {size} to 20")
    with page.expect_request_finished():
        smaller.continue_()
    shows(tab, f"from {size} to 20")
    assert {each.request.post_data_json.get("dry_run") for each in held_back} == {True}


def test_a_cordon_and_an_uncordon_name_a_colleagues_hold_and_leave_it(tab, demo):
    tab.go("cluster=demo&page=nodes")
    tab.page.get_by_role("searchbox").press_sequentially("gpu[01-04]")
    expect(tab.panel("Results").get_by_role("heading")).to_have_text("4 nodes")
    tab.button("Cordon").click()
    tab.page.get_by_label("Reason").press_sequentially("rack work")
    shows(tab, "gpu[01-04]: would place the hold manual by alice: rack work")
    demo.bob.wait(demo.bob.drain("gpu02", reason="RMA 4711", expires_in="4h"))
    tab.button("Cordon").click()
    is_asked_again(tab, "gpu02: would place the hold manual@alice", "manual by bob (RMA 4711)", "gpu[01,03-04]: ")
    tab.button("Back").click()

    tab.button("Uncordon").click()
    expect(tab.page.get_by_role("dialog")).to_contain_text("nodeward uncordon gpu02 --hold manual")
    assert (demo.holds("gpu01"), demo.holds("gpu02")) == ([], [("manual", "bob", "RMA 4711")])


def test_a_replacement_names_a_hold_that_came_meanwhile_and_has_its_name_typed_again(tab, demo):
    open_order(tab, "demo", "gpu05", "Replace")
    phrase = tab.page.get_by_label("Type gpu05 to confirm")
    phrase.press_sequentially("gpu05")
    expect(tab.button("Replace")).to_be_enabled()
    expect(tab.page.get_by_role("checkbox")).to_have_count(0)
    demo.bob.wait(demo.bob.cordon("gpu05", hold="rma", reason="keep for the vendor"))
    phrase.press("Enter")
    is_asked_again(tab, "someone else has 1 node in hand", "the hold rma by bob would go with it: keep for the vendor")
    expect(phrase).to_have_value("")
    expect(tab.button("Replace")).to_be_disabled()
    assert demo.holds("gpu05") == [("rma", "bob", "keep for the vendor")]
    phrase.press_sequentially("gpu05")
    expect(tab.button("Replace")).to_be_enabled()


def test_a_dialog_that_was_closed_while_its_order_was_refused_comes_back(tab, demo):
    open_order(tab, "demo", "gpu08", "Cordon")
    shows(tab)
    held_back = []
    tab.page.route("**/cordon", lambda route: held_back.append(route), times=1)
    tab.button("Cordon").click()
    tab.page.keyboard.press("Escape")
    expect(tab.page.locator("dialog")).to_have_count(0)
    demo.bob.wait(demo.bob.cordon("gpu08", reason="mine"))
    held_back[0].continue_()
    is_asked_again(tab, "someone else has it in hand: hold manual by bob (mine)")


def test_a_dry_run_lists_every_workload_and_offers_the_flags_that_matter(tab, demo):
    page = tab.page
    tab.go("cluster=demo&page=nodes&q=gpu[13-16]")
    tab.button("Drain").click()
    expect(tab.panel("Dry run").get_by_role("listitem")).to_have_count(28)
    tab.button("Back").click()

    for button in ("Replace", "Repair"):
        open_order(tab, "demo", "gpu13", button)
        shows(tab, "ml/epoch-gpu13", "waits for 2", "blocked by 2")
        expect(page.get_by_role("checkbox")).to_have_count(4)
        expect(tab.button(button)).to_be_in_viewport()
        for box in page.get_by_role("checkbox").all():
            box.check()
            shows(tab)
        shows(tab, "7 evictions")
        if button == "Replace":
            tab.button("Back").click()
    tab.button("Repair").click()
    eventually(lambda: len(list(demo.alice.events(node="gpu13", kind="write.evicted"))) == 7, 60)


def test_a_release_can_skip_the_validation_that_its_dry_run_shows(tab, demo):
    demo.bob.wait(demo.bob.cordon("gpu06", hold="rma"))
    demo.swap_gpus("gpu06")
    open_order(tab, "demo", "gpu06", "Release rma")
    shows(tab, "would go only after a validation")
    tab.page.get_by_label("Release without validating").check()
    shows(tab, "would release the hold rma by bob")
    tab.button("Release").click()
    expect(tab.panel("Holds")).to_contain_text("Nothing holds this node")


def test_an_expiry_that_waits_says_why(tab, demo):
    demo.fault("gpu10", "cable")
    eventually(lambda: demo.alice.node("gpu10").health == "fail")
    demo.bob.cordon("gpu10", expires_in=1)
    tab.go("cluster=demo&page=node&node=gpu10")
    expect(tab.panel("Holds")).to_contain_text("It is past its expiry, and stays as the infiniband check is failing")
    expect(tab.panel("Holds")).not_to_contain_text("expires in")
    tab.go("cluster=demo&page=nodes&q=gpu10")
    expect(tab.panel("Results")).to_contain_text("manual, overdue")


def test_releasing_the_automatic_hold_of_a_failing_node_shows_the_reboot_that_follows(tab, demo):
    def repairs():
        return [each for each in demo.alice.operations(finished=False) if each.nodes == ["gpu14"]]

    demo.alice.set_automation_mode("repair")
    demo.fault("gpu14", "xid")  # its Slurm job keeps the repair from getting to the reboot
    demo.alice.cancel(eventually(lambda: next((each for each in repairs() if each.kind == "repair"), None), 60))
    open_order(tab, "demo", "gpu14", "Release auto")
    shows(tab, "would release the hold auto", "automation would repair it", "would begin with reboot")
    tab.button("Release").click()
    eventually(lambda: "repair" in [each.kind for each in repairs()], 60)
