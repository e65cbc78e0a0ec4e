import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodeward_common.hostlist import compress, expand
from tests.rigs.fuzzing import fuzz


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("login", "login"),
        ("b,a,b", "b a"),
        ("gpu[8-11]", "gpu8 gpu9 gpu10 gpu11"),
        ("gpu[008-010,5],cpu1", "gpu008 gpu009 gpu010 gpu5 cpu1"),
        ("r[1-2]n[3,1]-ib", "r1n3-ib r1n1-ib r2n3-ib r2n1-ib"),
        ("n[1-3,2-4]", "n1 n2 n3 n4"),
        (" n1, n[2, 3]\r\nn4,\n", "n1 n2 n3 n4"),
    ],
)
def test_a_hostlist_expands_in_order_without_duplicates(text, names):
    assert expand(text) == names.split()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        (" , ", "is empty"),
        ("gpu[9-1]", "9-1, which runs backwards"),
        ("gpu[1-2", "unbalanced brackets"),
        ("gpu1-2]", "unbalanced brackets"),
        ("gpu]1[", "unbalanced brackets"),
        ("gpu[1[2]]", "unbalanced brackets"),
        ("gpu[]", "'' in brackets"),
        ("gpu[1-]", "'1-' in brackets"),
        ("gpu[a-c]", "'a-c' in brackets"),
        ("gpu[\N{ARABIC-INDIC DIGIT ONE}]", "in brackets"),
        ("gpu[1-999999999999999999]", "more than 100,000 names"),
        ("a[1-999]b[1-999]c[1-999]d[1-999]", "more than 100,000 names"),
        pytest.param(f"gpu[1-{'9' * 5000}]", "in brackets", id="a huge number"),
        pytest.param("x" * 1_000_000 + "[1-99999]", "longer than a name can be", id="a huge name"),
    ],
)
def test_a_bad_hostlist_is_refused_in_a_short_sentence_that_names_the_cause(text, cause):
    with pytest.raises(ValueError, match=cause) as refusal:
        expand(text)
    assert len(str(refusal.value)) < 300


def test_the_limit_counts_the_whole_list():
    assert len(expand("a[1-2],b[1-2]", limit=4)) == 4
    with pytest.raises(ValueError, match="more than 4 names"):
        expand("a[1-2],b[1-2],c", limit=4)


@pytest.mark.parametrize(
    ("names", "text"),
    [
        ("", ""),
        ("n1 n1", "n1"),
        ("n10 n9 n8 n1 login", "login,n[1,8-10]"),
        ("n099 n100 n098", "n[098-100]"),
        ("n1 n01 n02", "n[1,01-02]"),
        ("r1n1-ib r1n2-ib r2n1-ib", "r1n[1-2]-ib,r2n1-ib"),
    ],
)
def test_names_compress_to_ranges(names, text):
    assert compress(names.split()) == text


# Few letters and digits, so that runs and clashes of padding are common.
@fuzz(200)
@given(st.lists(st.text("n-0189", min_size=1, max_size=4) | st.text("n019", min_size=1, max_size=40), min_size=1))
def test_compressing_and_expanding_gives_the_same_names(names):
    assert sorted(expand(compress(names))) == sorted(set(names))


@pytest.mark.parametrize("separator", [",", " "])
def test_a_list_past_the_limit_is_refused_before_the_rest_of_it_is_parsed(separator):
    with pytest.raises(ValueError, match="more than 4 names"):
        expand(separator.join([*"abcde", "f[not-a-range]"]), limit=4)
