"""Which tests a node offers, and which it must pass before it takes work."""

from nodeward_common.config import is_test_name
from nodeward_common.protocol.tests import VALIDATE, run_action, serve_action, tests_among
from nodeward_controller.model.intent import TEST_CHECK, TEST_SOURCE, UNTESTED_HOLD, NodeIntent
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.nodes.presence import swapped_gpus
from nodeward_controller.model.tests.rules import DEFAULT_RULE, Occasion, TestRules


def offered(node: Node) -> list[str]:
    return tests_among(report.actions) if (report := node.last_report()) else []


def offers(node: Node, test: str) -> bool:
    return (report := node.last_report()) is not None and run_action(test) in report.actions


def needs_partner(node: Node, test: str) -> bool:
    return (report := node.last_report()) is not None and serve_action(test) in report.actions


def digest(node: Node, test: str) -> str | None:
    return (report.test_digests or {}).get(test) if (report := node.last_report()) else None


def configured(node: Node, tests: TestRules, occasion: Occasion) -> list[str]:
    """Those whose `on` names it. A node that does not offer one cannot pass it."""
    return [name for name, rule in tests.items() if occasion in (rule.on or ()) and rule.covers(node.verdict.pool)]


def after(node: Node, tests: TestRules, occasion: Occasion) -> list[str]:
    """For a node that is held already. Unless it has an `on`, `validate` is due wherever it is offered."""
    rule = tests.get(VALIDATE, DEFAULT_RULE)
    by_default = rule.on is None and rule.covers(node.verdict.pool) and offers(node, VALIDATE)
    return [VALIDATE] * by_default + configured(node, tests, occasion)


def for_new_gpus(node: Node, intent: NodeIntent, tests: TestRules) -> list[str]:
    """If a GPU was swapped under a hold, and the node has not passed since."""
    return after(node, tests, Occasion.SWAP) if swapped_gpus(intent.serials, node.verdict.serials) else []


def awaited(intent: NodeIntent) -> list[str]:
    """Those that it is held for until it passes them. A hold that came from a scheduler's mark can have any name."""
    names = (hold.name.removeprefix(UNTESTED_HOLD) for hold in intent.holds if hold.name.startswith(UNTESTED_HOLD))
    return list(filter(is_test_name, names))


def failed(intent: NodeIntent) -> list[str]:
    """Those that have given it a failing check."""
    return [each.name.removeprefix(TEST_CHECK) for each in intent.checks if each.source == TEST_SOURCE]


def before_return(node: Node, intent: NodeIntent, tests: TestRules, occasion: Occasion | None) -> list[str]:
    due = after(node, tests, occasion) if occasion else []
    return list(dict.fromkeys([*due, *for_new_gpus(node, intent, tests), *awaited(intent)]))
