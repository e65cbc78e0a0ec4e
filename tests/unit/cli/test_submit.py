"""A dry run that cannot be made, as a scheduler is away, keeps nobody from ordering who does not need it."""

from types import SimpleNamespace

import pytest

from nodeward import NodewardError, Refused
from nodeward.arguments.bundles import Manner
from nodeward.arguments.submit import Question, submit
from nodeward.terminal.exits import Stop


def order(dry_run_fails_with, manner):
    client = SimpleNamespace(dry_run=object())

    def change(changes, *, if_digest):
        if changes is client.dry_run:
            raise dry_run_fails_with
        return f"sent with the digest {if_digest}"

    return submit(client, manner, change, Question(lambda _preview: "go ahead"))


def test_nobody_is_asked_about_what_cannot_be_shown():
    with pytest.raises(Stop, match="cannot read slurm\nto go ahead without a dry run, add --yes"):
        order(NodewardError("cannot read slurm"), Manner())


def test_a_yes_goes_ahead_without_the_dry_run_but_not_past_a_guard():
    assert order(NodewardError("cannot read slurm"), Manner(yes=True)) == "sent with the digest None"
    with pytest.raises(Refused, match="held"):
        order(Refused("held"), Manner(yes=True))
