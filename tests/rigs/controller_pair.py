"""Two controllers of one Kubernetes cluster, on one PostgreSQL."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from tests.rigs.kubernetes import Kubernetes
from tests.rigs.mosquitto import Mosquitto
from tests.rigs.network_namespace import NetworkNamespace
from tests.rigs.postgres import Postgres
from tests.rigs.site import Site, apply_rbac, cluster_table


@contextlib.contextmanager
def two_controllers(
    folder: Path, broker: Mosquitto, kubernetes: Kubernetes, postgres: Postgres, netns: NetworkNamespace
) -> Iterator[tuple[Site, Site]]:
    """The leader is on the netns, and is `nodeward` in the audit log. The standby is `admin` there."""
    apply_rbac(kubernetes)
    url = postgres.new_database()

    def controller(name: str, kubeconfig: Path, **place) -> Site:
        return Site(
            folder / name, broker.url, cluster_table(kubernetes={"kubeconfig": kubeconfig}), postgres=url, **place
        )

    with controller("leader", kubernetes.nodeward_kubeconfig, netns=netns) as leader:
        leader.wait_until_ready()
        with controller("standby", kubernetes.admin_kubeconfig) as standby:
            yield leader, standby
