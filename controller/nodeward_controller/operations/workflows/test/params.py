"""What a test's operation was asked to do, and what follows from that."""

from nodeward_common.api import orders
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.model.gate import Request, Verb
from nodeward_controller.model.intent import TEST_CHECK, TEST_HOLD
from nodeward_controller.model.tests.rules import DEFAULT_RULE, TestRule
from nodeward_controller.model.tests.state import AS_JOB
from nodeward_controller.operations.context import OperationContext

KIND = "test"


class TestParams(orders.RunTest):
    pair: bool = False
    when_idle: bool = False
    """It is due by `every`, and gives way to waiting work."""
    partners: tuple[str, ...] = ()
    """Idle nodes that are there only for the others to be paired with."""
    parents_hold: str | None = None
    """For a step of a repair, a roll or a release, which holds the node and keeps others off it."""
    overrides: dict[str, tuple[str, ...]] = {}
    """By node, the claims that stood when a person ordered it. It yields to one that came later."""

    @property
    def own_hold(self) -> str:
        return TEST_HOLD + self.test

    @property
    def results_key(self) -> str:
        return self.test + AS_JOB * self.job

    def is_parents(self, node: str) -> bool:
        return self.parents_hold is not None and node not in self.partners

    def hold_on(self, node: str) -> str:
        return (self.is_parents(node) and self.parents_hold) or self.own_hold

    def request(self, actor: str, node: str) -> Request:
        if self.is_parents(node):
            return Request(Verb.VALIDATE, actor)
        overrides = (f"hold/{self.own_hold}", *self.overrides.get(node, ()))
        return Request(Verb.TEST, actor, [TEST_CHECK + self.test], overrides=overrides)


TestContext = OperationContext[TestParams]


def rule_of(cluster: Cluster, test: str) -> TestRule:
    return cluster.tests.get(test, DEFAULT_RULE)


def time_limit(cluster: Cluster, test: str) -> float:
    """For one run."""
    return rule_of(cluster, test).deadline or cluster.rules.repair.validate_deadline
