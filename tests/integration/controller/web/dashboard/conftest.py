"""Real Chromium, on a real controller and broker. The scheduler and the provider are simulated.

A file's tests share one fleet, which starts only if they ask for it.
"""

import contextlib

import pytest

from tests.rigs.browser import Tab, chromium
from tests.rigs.dashboard_fleet import DashboardFleet, Voices
from tests.rigs.mosquitto import Mosquitto
from tests.rigs.waiting import eventually

SIZE = 128


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def mosquitto(tmp_path_factory):
    with Mosquitto(tmp_path_factory.mktemp("broker")) as mosquitto:
        yield mosquitto


@pytest.fixture(scope="module")
def controller(tmp_path_factory, mosquitto):
    with DashboardFleet(tmp_path_factory.mktemp("controller"), mosquitto, SIZE) as controller:
        controller.wait_until_ready()
        yield controller


@pytest.fixture(scope="module")
def _voices(mosquitto, controller):
    with Voices(mosquitto) as voices:
        voices.report(controller.names)
        controller.wait_for_agents()
        yield voices


@pytest.fixture
def voices(_voices, controller):
    """Every test leaves every node running."""
    yield _voices
    _voices.report(controller.names)
    for hold in controller.get("clusters/prod/holds")["items"]:
        controller.order("uncordon", hold["node"], hold=hold["name"])
    eventually(lambda: {tuple(row[2:4]) for row in controller.get("clusters/prod/map")["nodes"]} == {("running", "ok")})


@pytest.fixture
def visit(browser, controller, voices):
    """Opens a tab on that fleet, signed in. Keywords go to the browser's context, as those of `PHONE` do."""

    def visit(fragment="cluster=prod", user="alice", **options):
        tab = tabs.enter_context(contextlib.closing(Tab(browser, controller.url, **options)))
        tab.go(f"{fragment}&token={user}-token" if user else fragment)
        return tab

    with contextlib.ExitStack() as tabs:
        yield visit
