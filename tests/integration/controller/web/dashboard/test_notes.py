"""Notes on a node and on an incident."""

from playwright.sync_api import expect

from nodeward_common.protocol.health import CheckResult, Status
from tests.rigs.waiting import eventually

TEXT = "<b>fan</b> ordered, see " + "x" * 120


def test_a_note_is_left_by_keyboard_on_a_phone_stays_text_and_a_viewer_only_reads_it(controller, visit):
    node = controller.names[3]
    tab = visit(f"cluster=prod&page=node&node={node}", viewport={"width": 390, "height": 800})
    box = tab.panel("Notes").get_by_label("Note")
    tab.excused.append("400")
    box.press_sequentially(" \n")
    expect(tab.panel("Notes").get_by_role("alert")).to_contain_text("must not be empty")
    box.press_sequentially(f"{TEXT}\n")
    expect(tab.panel("Notes").get_by_role("listitem")).to_contain_text([TEXT])
    expect(box).to_have_value("")
    expect(box).to_be_focused()
    assert (tab.overflow(), controller.node(node)["holds"]) == (0, [])

    viewer = visit(f"cluster=prod&page=node&node={node}", user="vera")
    expect(viewer.panel("Notes")).to_contain_text(f"{TEXT}alice")
    expect(viewer.panel("Notes").get_by_role("textbox")).to_have_count(0)


def test_a_note_on_an_incident_shows_on_its_node_and_leads_back(controller, voices, visit):
    node = controller.names[4]
    voices.report([node], CheckResult(name="gpu", status=Status.FAIL, message="lost", fatal=True))
    (incident,) = eventually(lambda: controller.get(f"clusters/prod/incidents?nodes={node}")["items"])
    tab = visit(f"cluster=prod&page=incidents&incident={incident['id']}")
    tab.panel("Notes").get_by_label("Note").press_sequentially("ticket 4711")
    tab.button("Add note").click()
    expect(tab.panel("Notes").get_by_role("listitem")).to_contain_text(["ticket 4711"])
    tab.page.get_by_role("heading").get_by_role("link", name=node).click()
    tab.panel("Notes").get_by_role("link", name=f"incident {incident['id']}").click()
    expect(tab.page.locator("h1")).to_contain_text(f"Incident {incident['id']}")


def test_the_command_for_earlier_notes_names_the_node(controller, visit):
    node = controller.names[5]
    for number in range(11):
        controller.post(f"clusters/prod/nodes/{node}/notes", text=f"note {number}")
    notes = visit(f"cluster=prod&page=node&node={node}").panel("Notes")
    expect(notes.get_by_role("listitem")).to_have_count(10)
    expect(notes.locator("code")).to_have_text(f"nodeward notes {node}")
