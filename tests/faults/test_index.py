"""Each numbered fault has tests here, and a row in docs/faults.md that names them all."""

import re
from collections import defaultdict
from pathlib import Path

HERE = Path(__file__).parent
PAGE = HERE.parents[1] / "docs/faults.md"


def test_each_fault_has_a_row_that_links_just_its_files():
    files = defaultdict(set)
    for path in HERE.glob("test_[0-9][0-9]_*.py"):
        assert "def test_" in path.read_text(), path
        files[int(path.name[5:7])].add(path.name)
    rows = re.findall(r"^\| (\d+) \|(.*)", PAGE.read_text(), re.MULTILINE)

    assert [int(number) for number, _ in rows] == sorted(files) == list(range(1, 31))
    assert {int(number): set(re.findall(r"\(\.\./tests/faults/(\S+?)\)", row)) for number, row in rows} == files
