"""What a usual cluster has and the test cluster lacks: addresses for pods, Services, and their names in DNS.

All of it is inside the sandbox's network, and is never undone, so it suits only a run that has the sandbox to itself.
"""

import json
import shutil
from pathlib import Path
from urllib.parse import urlsplit

from tests.rigs.kubernetes.rig import Kubernetes
from tests.rigs.kubernetes.worker import DNS_ADDRESS, Worker
from tests.rigs.sandbox import Sandbox
from tests.rigs.tools import missing, need

_PLUGINS = Path("/usr/lib/cni")


class PodNetwork:
    def __init__(self, sandbox: Sandbox, kubernetes: Kubernetes) -> None:
        if not (_PLUGINS.is_dir() and shutil.which("dnsmasq", path="/usr/sbin")):
            missing("network plugins and dnsmasq", "run `sudo make test-helm`")
        self._kubernetes = kubernetes
        self._hosts = sandbox.folder / "hosts"
        self._hosts.mkdir()

        sandbox.run("ip", "address", "add", f"{DNS_ADDRESS}/32", "dev", "lo")
        sandbox.run("ip", "route", "add", "10.96.0.0/24", "dev", "lo", "src", DNS_ADDRESS)
        for setting in ("ip_forward", "conf/all/route_localnet"):  # each network has its own
            sandbox.run("tee", f"/proc/sys/net/ipv4/{setting}", stdin="1")
        # The API server listens on loopback. As the nodes share that, one kubelet answers at the usual port for all.
        for chain, address, port, url in (
            ("PREROUTING", "10.96.0.1", 443, kubernetes.url),
            ("OUTPUT", "127.0.0.1", 10248, kubernetes.workers["n1"].healthz_url),
        ):
            rule = f"-t nat -A {chain} -p tcp -d {address} --dport {port} -j DNAT --to {urlsplit(url).netloc}"
            sandbox.run(need("iptables"), *rule.split())

        proxy = [need("kube-proxy"), f"--kubeconfig={kubernetes.admin_kubeconfig}", "--hostname-override=n1"]
        # It must leave the machine's own settings alone.
        proxy += ["--oom-score-adj=0", "--conntrack-max-per-core=0"]
        dns = [need("dnsmasq"), "--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts", "--address=/#/"]
        dns += ["--bind-interfaces", f"--listen-address={DNS_ADDRESS}", f"--hostsdir={self._hosts}"]
        sandbox.daemon("kube-proxy", proxy).start()
        sandbox.daemon("dnsmasq", dns).start()

    @staticmethod
    def attach(worker: Worker) -> None:
        for plugin in ("loopback", "ptp", "host-local"):
            (worker.cni / plugin).symlink_to(_PLUGINS / plugin)
        addresses = {"type": "host-local", "subnet": f"10.244.{worker.number}.0/24", "routes": [{"dst": "0.0.0.0/0"}]}
        config = {"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": addresses}]}
        (worker.cni / "lo.conflist").write_text(json.dumps(config))

    def name_services(self) -> None:
        """Enter today's Services in DNS."""
        services = self._kubernetes.api("GET", "/api/v1/services")["items"]
        line = "{spec[clusterIP]} {metadata[name]}.{metadata[namespace]}.svc.cluster.local\n"
        (self._hosts / "services").write_text("".join(map(line.format_map, services)))
