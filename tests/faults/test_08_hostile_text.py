"""A node reports text that would act on whatever shows it."""

import csv
import io

from tests.rigs.fleet import Fleet
from tests.rigs.waiting import eventually


def test_hostile_text_stays_text(slurm, broker, start_controller, tmp_path):
    marker = tmp_path / "ran"
    hostile = f"=1+1\nforged line\x1b[2J[/red]<b>\"'; $(touch {marker}) `touch {marker}` State=RESUME\u202e"
    spelt_out = "=1+1\\nforged line\\x1b[2J[/red]<b>"
    controller = start_controller(automation={"mode": "cordon", "confirm_after": "0s"})
    with Fleet(broker.url, ["n1"]) as fleet:
        fleet.fail("n1", message=hostile)
        eventually(lambda: "DRAIN" in slurm.state("n1"))
        controller.do("cordon", "n2", reason=hostile)
        outputs = [controller.cli(*words.split()) for words in ("explain n1", "problems", "holds", "events --csv")]

    for node in ("n1", "n2"):
        assert slurm.reason(node).startswith("nodeward: ")
        assert "forged line" in slurm.reason(node)
        assert slurm.reason(node).isprintable()
    assert [slurm.state(node) for node in ("n1", "n2", "n3")] == [{"IDLE", "DRAIN"}, {"IDLE", "DRAIN"}, {"IDLE"}]
    assert not marker.exists()
    for text in (*(output.stdout for output in outputs), controller.output()):
        assert spelt_out in text
        assert all(line.isprintable() and not line.startswith("forged") for line in text.split("\n"))
    header, *rows = csv.reader(io.StringIO(outputs[-1].stdout))
    assert {len(row) for row in rows} == {len(header)}
    assert not [cell for row in rows for cell in row if cell.startswith(("=", "+", "-", "@"))]
