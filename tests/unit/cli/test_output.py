import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodeward.terminal import output
from nodeward.terminal.layout import Styled, cells, lay_out
from nodeward_common.hostlist import natural_order
from tests.rigs.fuzzing import fuzz

CELL = st.text("ab-[] 漢", max_size=70).map(Styled)
ROWS = st.integers(1, 5).flatmap(lambda size: st.lists(st.lists(CELL, min_size=size, max_size=size), max_size=4))


def lines(rows, width):
    return ["".join(part.text for part in line) for line in lay_out(rows, 2, width)]


@fuzz(150)
@given(ROWS, st.integers(40, 200))
def test_a_table_fits_its_width_and_loses_no_text(rows, width):
    def ink(texts):
        return sorted("".join(texts).replace(" ", ""))

    fitted = lines(rows, width)
    assert all(cells(line) <= width for line in fitted)
    assert ink(fitted) == ink(cell.text for row in rows for cell in row)
    assert len(lines(rows, None)) == len(rows)


def test_an_id_stays_whole_while_another_column_can_give_way():
    row = [Styled(text) for text in ("58369ccc504e", "2026-01-02 03:04:05", "it is done")]
    assert lines([row], 28) == ["  58369ccc504e  2026-01-02", "                03:04:05", "      it is done"]


@pytest.mark.parametrize(
    ("value", "cell"),
    [
        ("=1+1", "'=1+1"),
        ("  -2+3", "'  -2+3"),
        ("@SUM(A1)", "'@SUM(A1)"),
        ("a;+b", "a;'+b"),
        ("\t=1", "\\t=1"),
        ("a=b, c-d", "a=b, c-d"),
        (-1.5, "-1.5"),
    ],
)
def test_a_formula_in_csv_stays_text(capsys, value, cell):
    output.as_csv((), [[value]])
    assert list(csv.reader(io.StringIO(capsys.readouterr().out))) == [[cell]]


def test_names_sort_by_their_numbers():
    assert sorted(["n10", "n2", "9a", "n", "m3x10", "m3x9"], key=natural_order) == [
        "9a",
        "m3x9",
        "m3x10",
        "n",
        "n2",
        "n10",
    ]
