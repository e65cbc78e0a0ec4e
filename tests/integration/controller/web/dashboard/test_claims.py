"""The dashboard shows other people's claims, from a real API server."""

import contextlib

from playwright.sync_api import expect

from tests.rigs.browser import Tab, chromium
from tests.rigs.controller import CLUSTER


def test_a_claim_shows_on_the_problem_that_it_keeps_waiting_in_the_list_and_on_its_node(
    kubernetes, start_agent, start_controller
):
    start_agent("n1").fail()
    kubernetes.kubectl("cordon", "n1")
    kubernetes.patch_node("n2", {"spec": {"taints": [{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]}})
    controller = start_controller()
    with chromium() as browser, contextlib.closing(Tab(browser, controller.url)) as tab:
        tab.go(f"cluster={CLUSTER}&token=vera-token")
        expect(tab.panel("Problems")).to_contain_text("Claim: cordoned in Kubernetes by someone else")
        tab.go(f"cluster={CLUSTER}&page=nodes")
        expect(tab.page.get_by_role("row", name="n1")).to_contain_text("claim: cordon")
        tab.go(f"cluster={CLUSTER}&page=node&node=n2")
        expect(tab.panel("Holds")).to_contain_text("being removed by Karpenter")
