"""Fixtures that start real servers.

Kubernetes and Slurm each start once for a run, when a test first asks for them, and are reset before every test.
"""

import contextlib
import random
from collections import Counter

import pytest

from tests.rigs import slurm_releases
from tests.rigs.agents import Listener
from tests.rigs.alertmanager import Alertmanager
from tests.rigs.cluster import Cluster
from tests.rigs.kubernetes import Kubernetes
from tests.rigs.kubernetes.proxy import ApiProxy
from tests.rigs.mosquitto import Mosquitto
from tests.rigs.processes import Daemon
from tests.rigs.sandbox import Sandbox
from tests.rigs.site import Agent, Site, apply_rbac, cluster_table
from tests.rigs.slurm import Slurm
from tests.rigs.slurm_commands import SlurmCommands
from tests.rigs.tools import SEARCH_PATH
from tests.rigs.webhooks import receiving


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """A lone surrogate in what a test has logged would end the whole of a parallel run."""
    report = yield
    report.sections = [(title, text.encode(errors="backslashreplace").decode()) for title, text in report.sections]
    return report


def pytest_terminal_summary(terminalreporter):
    """One line for each thing that is missing, where pytest would have one for each test."""
    reports = terminalreporter.stats.get("skipped", ())
    if reasons := Counter(report.longrepr[2].removeprefix("Skipped: ") for report in reports):
        terminalreporter.section("what was skipped, and how to get it", yellow=True)
        for reason, tests in reasons.most_common():
            terminalreporter.line(f"{tests:5} x {reason}")


_NEEDS_KUBERNETES = pytest.StashKey[set]()
_RUNNING_KUBERNETES = pytest.StashKey[Kubernetes]()


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """Even an idle cluster takes a tenth of a core, so the files that need one go first, and then it is stopped."""
    files = config.stash[_NEEDS_KUBERNETES] = {item.path for item in items if "_kubernetes" in item.fixturenames}
    items.sort(key=lambda item: item.path not in files)


def pytest_itemcollected(item):
    if item.get_closest_marker("looptime"):  # by default it idles 42 times before each jump of the clock
        item.add_marker(pytest.mark.looptime(noop_cycles=0))


def pytest_runtest_setup(item):
    stash = item.config.stash
    if _RUNNING_KUBERNETES in stash and item.path not in stash[_NEEDS_KUBERNETES]:
        for daemon in stash[_RUNNING_KUBERNETES].daemons.values():
            daemon.kill()


@pytest.fixture(autouse=True)
def _same_jitter_on_a_virtual_clock(request):
    if request.node.get_closest_marker("looptime"):
        random.seed(0)


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path) as mosquitto:
        yield mosquitto


@pytest.fixture
def listener(broker):
    with Listener(broker) as listener:
        yield listener


@pytest.fixture
def alertmanager(tmp_path):
    with Alertmanager(tmp_path) as server:
        yield server


@pytest.fixture
def cluster(sandbox, kubernetes, slurm):
    return Cluster(sandbox, kubernetes, slurm)


@pytest.fixture
def kubernetes(sandbox, _kubernetes):
    _kubernetes.reset()
    return _kubernetes


@pytest.fixture
def slurm(sandbox, _slurm, slurm_release, monkeypatch):
    _slurm.release = slurm_release
    _slurm.reset()
    monkeypatch.setenv("PATH", _slurm.search_path)
    return _slurm


@pytest.fixture
def slurm_release():
    """The marks of tests/rigs/slurm_releases.py replace it."""
    return slurm_releases.DEFAULT


@pytest.fixture
def slurm_way():
    """How the controller reaches Slurm. Those marks can replace it too."""
    return "commands"


@pytest.fixture
def launch(request, sandbox, tmp_path):
    """Starts a program in the sandbox, where it sees the daemons under the pids that they know themselves by.

    It is killed when the test ends, and the end of its output is shown if the test fails.
    """

    path = request.getfixturevalue("slurm").search_path if "slurm" in request.fixturenames else SEARCH_PATH

    def launch(name, command, env=None, ready=None):
        log = tmp_path / f"{name}.log"
        daemon = Daemon(command, log, {"PATH": path} | (env or {}), ready=ready, spawn=sandbox.spawn)
        launched.callback(lambda: print(f"--- {log}\n{daemon.output()[-5000:]}"))
        launched.callback(daemon.kill)
        return daemon.start()

    with contextlib.ExitStack() as launched:
        yield launch


@pytest.fixture
def start_controller(request, sandbox, broker, slurm_way, tmp_path):
    """Starts a controller for the schedulers whose fixtures the test uses. Keywords add to the cluster's tables."""
    defaults, slurm_env = {}, {}
    if "kubernetes" in request.fixturenames:
        apply_rbac(kubernetes := request.getfixturevalue("kubernetes"))
        access = request.getfixturevalue("proxy").kubeconfig if "proxy" in request.fixturenames else None
        defaults["kubernetes"] = {"kubeconfig": access or kubernetes.nodeward_kubeconfig}
    if "slurm" in request.fixturenames:
        defaults["slurm"] = request.getfixturevalue("slurm").access(slurm_way) | {"poll_interval": "300ms"}
        slurm_env = request.getfixturevalue("slurm_commands").env

    def start(*, ready=True, broker_url=broker.url, env=None, top="", **tables):
        env = slurm_env | (env or {})
        merged = {name: defaults.get(name, {}) | tables.get(name, {}) for name in defaults | tables}
        controller = started.enter_context(Site(tmp_path, broker_url, top + cluster_table(**merged), env))
        if ready:
            controller.wait_until_ready()
        return controller

    with contextlib.ExitStack() as started:
        yield start


@pytest.fixture
def start_agent(broker, launch, tmp_path):
    def start(node, checks=None, broker_url=broker.url, env=None):
        return Agent(node, tmp_path, broker_url, launch, checks, env)

    return start


@pytest.fixture
def receiver():
    with receiving() as server:
        yield server


@pytest.fixture
def proxy(kubernetes, tmp_path):
    """With it, the controller reaches the API server through a proxy that can misbehave."""
    with ApiProxy(kubernetes, tmp_path) as proxy:
        yield proxy


@pytest.fixture
def slurm_commands(slurm, tmp_path):
    return SlurmCommands(tmp_path / "slurm-commands", slurm.search_path)


@pytest.fixture
def sandbox(_sandbox):
    """The test runs on the sandbox's network, and so does all that it and its other fixtures start."""
    with _sandbox.network():
        yield _sandbox


@pytest.fixture(autouse=True)
def _sandbox_comes_first(request):
    """Otherwise a fixture named before it, such as `broker`, would listen on the wrong network."""
    if "sandbox" in request.fixturenames:
        request.getfixturevalue("sandbox")


@pytest.fixture(scope="session")
def _sandbox():
    with contextlib.closing(Sandbox()) as sandbox:
        yield sandbox


@pytest.fixture(scope="session")
def _kubernetes(_sandbox, pytestconfig):
    return pytestconfig.stash.setdefault(_RUNNING_KUBERNETES, Kubernetes(_sandbox))


@pytest.fixture(scope="session")
def _slurm(_sandbox):
    return Slurm(_sandbox)
