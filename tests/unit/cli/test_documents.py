import json

import pytest

from nodeward.commands.documents import read_document
from nodeward_common.config import ConfigError

YAML = """\
name: train
provider: lab
pools:
  - name: h100
    instance_type: gd-8xh100
    count: 10
"""
CONTENT = {"name": "train", "provider": "lab", "pools": [{"name": "h100", "instance_type": "gd-8xh100", "count": 10}]}


@pytest.fixture
def read(tmp_path):
    def read(text: str, encoding: str = "utf-8"):
        (tmp_path / "c.yaml").write_bytes(text.encode(encoding))
        return read_document(tmp_path / "c.yaml")

    return read


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (YAML, "utf-8-sig"),
        (YAML.replace("\n", "\r\n"), "utf-16"),
        (f"---\n{YAML}---\n", "utf-8"),
        (YAML.replace("count: 10", "count: 010"), "utf-8"),
        (YAML.replace("count: 10", "<<: {count: 10}"), "utf-8"),
        (json.dumps(CONTENT, indent="\t"), "utf-8"),
        (json.dumps(CONTENT, separators=(",", ":")), "utf-8"),
    ],
)
def test_a_document_reads_the_same_however_it_was_saved(read, text, encoding):
    assert read(text, encoding).model_dump(mode="json", exclude_unset=True) == CONTENT


@pytest.mark.parametrize(
    ("text", "error"),
    [
        (YAML.replace("count:", "cuont:"), r"line 6: pools\[0\].cuont: unknown key; did you mean count\?"),
        (YAML.replace("10\n", "-1\n"), r"line 6: pools\[0\].count: must be greater than or equal to 0"),
        (YAML.replace("10\n", "true\n"), r"line 6: pools\[0\].count: must be a valid integer"),
        (YAML.replace("train", "../etc"), "line 1: name: "),
        (YAML + "    count: 0\n", "line 7: count is given twice"),
        (YAML + "    max_count: 4\n", "line 4: .* above the max_count"),
        (YAML + "  - {name: h100, instance_type: x, count: 1}\n", "two are named h100"),
        (YAML + "command: [rm]\n", "line 7: command: unknown key"),
        (YAML.replace("  - name", "\t- name"), "line 4: "),
        (YAML.replace("lab", "!!python/name:os.system"), "line 2: could not determine a constructor"),
        (f"{YAML}---\n{YAML}", "line 8: a file can declare only one cluster"),
        ("# nothing\n", "it is empty"),
        ("\0", "not valid YAML or JSON"),
    ],
)
def test_a_bad_document_is_refused_by_line_and_field(read, text, error):
    with pytest.raises(ConfigError, match=f"c.yaml: .*{error}"):
        read(text)
