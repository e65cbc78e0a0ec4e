"""docs/reference/ is what the code says, and the generator refuses what has no description."""

import argparse
import tomllib

import pytest
from pydantic import TypeAdapter

from nodeward_agent.config import AgentConfig
from nodeward_common.config import Duration, Section
from nodeward_controller.config import ControllerConfig
from tools.reference import commands, config_tables
from tools.reference.docstrings import docstring
from tools.reference.markdown import Undescribed
from tools.reference.pages import FOLDER, PAGES, render


class Door(Section):
    closes_after: Duration = 90.0
    """See docs/doors.md#closing,
    and mind the | sign."""


class House(Section):
    street: str
    """Where it stands."""
    doors: dict[str, Door] = {}
    """A way in."""
    hatches: list[Door] = []
    """A small way in."""


class Shed(Section):
    """This docstring is the class's."""

    colour: str = "red"
    height: int = 2
    """This one is the height's."""


@pytest.mark.parametrize("name", PAGES)
def test_the_page_is_up_to_date(name):
    assert (FOLDER / name).read_text() == render(name), "run `make docs`"


@pytest.mark.parametrize("config", [AgentConfig, ControllerConfig])
def test_a_default_that_is_copied_into_a_config_changes_nothing(config):
    models = {model for table in config_tables.Table((config,)).walk() for model in table.models}
    copied = 0
    for model in models:
        for key, field in model.model_fields.items():
            is_value = not config_tables.Table((model,)).child(key)
            if is_value and (text := config_tables.default_of(field, docstring(model, key))):
                value = TypeAdapter(field.rebuild_annotation()).validate_python(tomllib.loads(f"key = {text}")["key"])
                assert value == field.get_default(call_default_factory=True), key
                copied += 1
    assert copied > 30


def test_each_table_has_a_heading_and_like_tables_list_their_keys_once():
    page = "\n".join(config_tables.sections(House))
    assert "| `street` | string | required | Where it stands. |" in page
    assert "## `[doors.NAME]`\nA way in. It takes the same keys as [`[[hatches]]`](#hatches)." in page
    assert "## `[[hatches]]`\nA small way in.\n" in page
    assert page.count("closes_after") == 1
    assert r'`"1m30s"` | See [doors.md](../doors.md#closing), and mind the \| sign. |' in page


def test_a_key_with_no_docstring_is_refused():
    with pytest.raises(Undescribed, match=r"Shed\.colour"):
        list(config_tables.sections(Shed))


def test_a_flag_with_no_help_is_refused():
    parser = argparse.ArgumentParser(prog="shed", description="Keep tools.")
    parser.add_subparsers().add_parser("open", description="Open it.").add_argument("--wide")
    with pytest.raises(Undescribed, match="shed open --wide"):
        list(commands.of_daemon(parser))
