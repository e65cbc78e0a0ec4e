"""Mistakes in `nodeward roll` are named before any controller is asked."""

import pytest
from typer.testing import CliRunner

from nodeward.commands.maintenance import app
from nodeward.terminal.exits import Exit


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ([], "either --exec COMMAND or --action NAME"),
        (["--exec", "true", "--action", "reboot"], "either --exec"),
        (["--exec", "true", "--no-wait"], "cannot go with --no-wait"),
        (["--exec", " "], "is empty"),
        (["--exec", "true 'open"], "no closing quotation"),
        (["--exec", "true {node} && true"], "runs no shell, so && would be an argument"),
        (["--exec", "no-such-program {node}"], "is not a program that can be run"),
        (["--action", "reboot", "--max-unavailable", "0"], "must be a number from 1"),
        (["--action", "reboot", "--max-unavailable", "150%"], "must be a number from 1"),
        (["--action", "reboot", "--expect", "driver=580"], "KEY is one of gpu.driver"),
        (["--action", "reboot", "--wait-for-jobs", "--evict-jobs"], "do not go together"),
        (["--action", "reboot", "--expect", "boot=new", "--skip-if-met"], "needs an --expect other than boot"),
    ],
)
def test_a_mistake_is_bad_input(options, complaint):
    error = CliRunner().invoke(app, ["roll", "n1", *options], env={"NODEWARD_URL": "not a url"}).exception
    assert (error.code, complaint in str(error)) == (Exit.BAD_INPUT, True), error
