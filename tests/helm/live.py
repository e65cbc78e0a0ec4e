"""The chart and the real image on real kubelets. `make test-helm` runs this file, and no other target does.

The tests follow one install through its life, so they run in order.
"""

import contextlib
import http.client
import json
import socket
import ssl
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.rigs import REPOSITORY
from tests.rigs.kubernetes.network import PodNetwork
from tests.rigs.kubernetes.worker import DNS_ADDRESS
from tests.rigs.mosquitto import Mosquitto
from tests.rigs.pki import Pki
from tests.rigs.postgres import Postgres
from tests.rigs.tools import need, need_folder
from tests.rigs.waiting import eventually

pytestmark = pytest.mark.timeout(900)

CHART = REPOSITORY / "deploy/helm/nodeward"
NAMESPACE = "gpu-health"
HOST = f"nodeward.{NAMESPACE}.svc"
PKI = "/var/lib/nodeward/pki"


class Release:
    """The cluster, and what a person does to the chart on it."""

    def __init__(self, sandbox, kubernetes):
        self.sandbox, self.kubernetes = sandbox, kubernetes
        with ThreadPoolExecutor() as threads:
            list(threads.map(self.prepare, kubernetes.workers.values()))
        kubernetes.reset()
        self._network = PodNetwork(sandbox, kubernetes)

    @staticmethod
    def prepare(worker):
        """Make it a usual node, whose runtime has the usual socket and already has the image."""
        PodNetwork.attach(worker)
        worker.keep_images_in_memory()
        worker.load_image(need_folder("image") / "nodeward.tar")
        worker.run("touch", usual := "/run/containerd/containerd.sock")
        worker.run("mount", "--bind", worker.runtime_socket, usual)

    def add_volume(self, name):
        """In place of a storage class."""
        (folder := self.sandbox.folder / name).mkdir()
        on_n1 = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["n1"]}]}
        spec = {"capacity": {"storage": "10Gi"}, "accessModes": ["ReadWriteOnce"], "local": {"path": str(folder)}}
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [on_n1]}}
        self.kubernetes.api("POST", "/api/v1/persistentvolumes", {"metadata": {"name": name}, "spec": spec})

    def helm(self, verb, *options):
        self.kubernetes.helm(verb, "nodeward", CHART, "-n", NAMESPACE, "--create-namespace", *options, timeout=300)
        self._network.name_services()
        for workload in ("deploy/nodeward-controller", "ds/nodeward-agent"):
            status = ("rollout", "status", "--watch=false", workload)
            eventually(lambda status=status: "successfully" in self.kubectl(*status), timeout=400, interval=2)

    def uninstall(self):
        self.kubernetes.helm("uninstall", "nodeward", "-n", NAMESPACE)
        eventually(lambda: not self.pods(), timeout=120, interval=1)

    def kubectl(self, *arguments):
        return self.kubernetes.kubectl("-n", NAMESPACE, *arguments)

    def pods(self):
        return self._get("pods")["items"]

    def ca(self):
        return self._get("configmaps/nodeward-ca")["data"]["ca.crt"]

    def run(self, container, *command, node="n1", **options):
        """As `kubectl exec`, which this cluster's API server has no certificate for."""
        pods = (pod for pod in self.pods() if pod["spec"]["nodeName"] == node)
        statuses = (each for pod in pods for each in pod["status"]["containerStatuses"])
        (task,) = (each["containerID"].rpartition("/")[2] for each in statuses if each["name"] == container)
        execute = ("tasks", "exec", f"--exec-id={time.time_ns()}", task, *command)
        return self.kubernetes.workers[node].ctr(*execute, timeout=120, **options).stdout

    def nodeward(self, *arguments, **options):
        return self.run("controller", "nodeward", *arguments, **options)

    def connect(self, port, tls=None):
        """Through the Service, and trusting only the CA that the agents are given."""
        tls = tls or ssl.create_default_context()
        tls.load_verify_locations(cadata=self.ca())
        address = self._get("services/nodeward")["spec"]["clusterIP"]
        return tls.wrap_socket(socket.create_connection((address, port), timeout=30), server_hostname=HOST)

    def statuses(self, token):
        """Of the nodes whose agents report. One without an agent is `running` too."""
        with contextlib.closing(http.client.HTTPConnection(HOST)) as connection:
            try:
                connection.sock = self.connect(8470)
            except OSError as error:
                raise AssertionError(error) from None
            connection.request("GET", "/api/v1/clusters/prod/nodes", headers={"Authorization": f"Bearer {token}"})
            reply = json.load(connection.getresponse())
        assert "items" in reply, reply
        return {node["name"]: node["status"] for node in reply["items"] if node["agent"]["state"] == "reporting"}

    def wait_for(self, token, **expected):
        def are_so():
            assert self.statuses(token).items() >= expected.items()
            return True

        eventually(are_so, timeout=180, interval=0.5)

    def new_token(self):
        return json.loads(self.nodeward("token", "create", "test", "--role=viewer", "--json"))["secret"]

    def logs(self):
        yield self.kubectl("get", "pods,events", "-o", "wide")
        for worker in self.kubernetes.workers.values():
            yield worker.run("sh", "-c", "tail -n 25 /var/log/pods/*/*/*.log", check=False).stdout

    def _get(self, path):
        return self.kubernetes.api("GET", f"/api/v1/namespaces/{NAMESPACE}/{path}")


@pytest.fixture(scope="module")
def _release(_sandbox, _kubernetes):
    with _sandbox.network():
        release = Release(_sandbox, _kubernetes)
        release.add_volume("first")
        try:
            release.helm("install")
        finally:
            print(*release.logs(), sep="\n")
        yield release


@pytest.fixture
def release(_release):
    yield _release
    print(*_release.logs(), sep="\n")


@pytest.fixture(scope="module")
def token(_release):
    return _release.new_token()


def test_with_no_value_set_every_node_reports_and_the_doctor_is_content(release, token):
    release.wait_for(token, n1="running", n2="running", n3="running")

    release.nodeward("doctor")
    restarts = [each["restartCount"] for pod in release.pods() for each in pod["status"]["containerStatuses"]]
    assert restarts == [0] * 5


def test_the_broker_wants_a_certificate_and_has_no_key_but_its_own(release):
    with release.connect(8883) as link, pytest.raises(ssl.SSLError, match="CERTIFICATE_REQUIRED"):
        link.recv(1)

    secrets = ("find", "/etc/mosquitto", "/var/lib/nodeward", "/run/", "-name", "*.key", "-o", "-name", "*token")
    assert release.run("broker", *secrets).split() == ["/etc/mosquitto/nodeward/broker.key"]


def test_an_agent_finds_the_gpu_operators_driver(release, tmp_path):
    """The pods' process 1 is the sandbox's, so its /run stands for the host's. The library is an empty one."""
    library = "/run/nvidia/driver/usr/lib64/libnvidia-ml.so.1"
    subprocess.run([need("gcc"), "-shared", "-xc", "/dev/null", "-o", tmp_path / "library"], check=True)
    release.sandbox.run("mount", "-t", "tmpfs", "tmpfs", "/run")
    release.sandbox.run("install", "-D", tmp_path / "library", library)
    load = (
        "import ctypes; from nodeward_agent.checks.gpu.probe.driver import Driver;"
        "print(ctypes.CDLL(Driver('/sys').libraries()[0])._name)"
    )
    try:
        assert release.run("agent", "python3", "-c", load).strip() == f"/proc/1/root{library}"
    finally:
        release.sandbox.run("umount", "/run")


def test_a_new_node_reports_within_a_minute_and_its_fault_ends_in_a_cordon(release, token, capsys):
    kubernetes, started = release.kubernetes, []
    release.nodeward("automation", "set-mode", "cordon", "--yes")

    worker = kubernetes.join("n4", lambda worker: (release.prepare(worker), started.append(time.monotonic())))
    try:
        release.wait_for(token, n4="running")
        took = time.monotonic() - started[0]
        with capsys.disabled():
            print(f"\nn4's agent reported {took:.1f} s after its kubelet was started")
        assert took < 60

        worker.containerd.kill()

        eventually(lambda: kubernetes.cordoned("n4"), timeout=180)
        assert "runtime" in kubernetes.annotations("n4")["nodeward/holds"]
        assert not any(map(kubernetes.cordoned, kubernetes.workers))
    finally:
        worker.power_off()
        release.kubectl("delete", "node", "n4")
        release.kubectl("delete", "pods", "--field-selector=spec.nodeName=n4", "--force")


def test_revoking_in_the_folder_ends_that_nodes_connection(release, token, tmp_path):
    release.nodeward("pki", "issue", "outside", "--cluster=prod", f"--dir={PKI}")
    files = [f"{PKI}/nodes/prod/outside/node.{suffix}" for suffix in ("crt", "key")]
    (tmp_path / "node.pem").write_text(release.run("controller", "cat", *files))
    (tls := ssl.create_default_context()).load_cert_chain(tmp_path / "node.pem")

    with release.connect(8883, tls) as link:
        link.sendall(b"\x10\x0d\x00\x04MQTT\x04\x02\x00\x00\x00\x01x")  # CONNECT, with no keep-alive
        assert link.recv(4) == b"\x20\x02\x00\x00"
        release.nodeward("pki", "revoke", "outside", "--cluster=prod", f"--dir={PKI}")
        assert link.recv(1) == b""

    release.wait_for(token, n1="running", n2="running", n3="running")


def test_an_upgrade_and_an_uninstall_keep_the_ca_and_the_data(release, token):
    release.nodeward("cordon", "n3", "--reason=new fan")
    ca, pods = release.ca(), {pod["metadata"]["uid"] for pod in release.pods()}

    def all_is_kept():
        assert pods.isdisjoint(pod["metadata"]["uid"] for pod in release.pods())
        release.wait_for(token, n1="running", n2="running")
        assert release.ca() == ca == release.run("controller", "cat", f"{PKI}/ca.crt")
        assert "new fan" in release.nodeward("events", "--json")

    release.helm("upgrade", "--set=mode=drain", "--set=agent.config.heartbeat=5s")
    all_is_kept()

    release.uninstall()
    release.helm("install")
    all_is_kept()
    release.nodeward("uncordon", "n3")


def test_it_takes_an_outside_database_and_broker_with_the_sites_own_ca(release, tmp_path):
    """The nodes still hold certificates of the first CA."""
    release.uninstall()
    release.kubectl("delete", "persistentvolumeclaim", "nodeward-controller")
    release.add_volume("second")
    pki = Pki(tmp_path / "pki", broker=DNS_ADDRESS)
    config = (pki.path / "broker/mosquitto.conf").read_text().replace("8883", f"8883 {DNS_ADDRESS}")
    files = (f"--from-file={pki.path / name}" for name in ("ca.crt", "ca.key", "ledger.json"))
    release.kubectl("create", "secret", "generic", "our-ca", *files)
    release.kubectl("create", "secret", "generic", "db", "--from-literal=password=hunter2")

    broker = Mosquitto(tmp_path, config.replace("/etc/mosquitto/nodeward", str(pki.path / "broker")))
    with broker, Postgres(f"127.0.0.1,{DNS_ADDRESS}") as postgres:
        url = postgres.new_database(DNS_ADDRESS).replace(":hunter2", "")
        values = f"database.url={url},database.passwordSecret=db,broker.url=mqtts://{DNS_ADDRESS}:8883,ca.secret=our-ca"
        release.helm("install", f"--set={values}")

        release.wait_for(release.new_token(), n1="running", n2="running", n3="running")
        assert release.ca() == (pki.path / "ca.crt").read_text()
        assert postgres.sql("SELECT count(*) FROM tokens", url) == "1"
        assert "prod/nodes/n2" in broker.output()
