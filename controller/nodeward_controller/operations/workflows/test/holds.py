"""The holds that keep a node closed while a test runs, and until it has passed one."""

from collections.abc import Iterable
from dataclasses import replace

from nodeward_controller.fleet.draft import Draft
from nodeward_controller.model.intent import TEST_CHECK, TEST_SOURCE, UNTESTED_HOLD, Hold
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.reasons import Code, Reason
from nodeward_controller.model.tests import required
from nodeward_controller.operations import stored_checks


class Untested(Code):
    """Every user of the cluster can read these."""

    MUST_PASS = "must pass the test {test}, as {why}"
    IS_NEW = "it has joined"
    HAS_NEW_GPU = "it has a new GPU"
    FAILED_BEFORE = "it failed that before"


def await_tests(draft: Draft, node: Node, tests: Iterable[str], why: Reason, actor: str) -> None:
    for test in tests:
        if not draft.intent(node).hold(name := UNTESTED_HOLD + test):
            draft.place(node, Hold(name, str(Untested.MUST_PASS(test=test, why=why)), actor, draft.now))


def retest(draft: Draft, node: Node, actor: str) -> None:
    """Work is done on it, so what it failed before says nothing now. It has to pass those tests instead."""
    tests = required.failed(draft.intent(node))
    await_tests(draft, node, tests, Untested.FAILED_BEFORE(), actor)
    for test in tests:
        stored_checks.remove(
            draft, node, TEST_CHECK + test, source=TEST_SOURCE, actor=actor, reason="it is tested anew"
        )


def release(draft: Draft, node: Node, hold: str, actor: str, why: Reason | str = "") -> None:
    """If it is the last, and a GPU was swapped under it, the tests for that take its place."""
    intent = draft.intent(node)
    if [each.name for each in intent.holds] == [hold]:
        due = required.for_new_gpus(node, intent, draft.cluster.tests)
        await_tests(draft, node, due, Untested.HAS_NEW_GPU(), actor)
        draft.set_intent(node, replace(draft.intent(node), serials=node.verdict.serials))
    draft.release(node, hold, actor, why)
