"""The controller's config file."""

import re
import socket
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, PlainValidator, ValidationInfo, model_validator

from nodeward_common import hostlist
from nodeward_common.api.resources import RoleName
from nodeward_common.config import CLUSTER_PLACEHOLDER, Duration, Name, ReadableFile, Section, TestName
from nodeward_common.mqtt.link import BrokerConfig
from nodeward_common.runtime.local import DEFAULT_PORT, state_folder
from nodeward_controller.enrollment.config import EnrollConfig
from nodeward_controller.model.history.events import known_kind
from nodeward_controller.model.intent import AUTOMATION, CONTROLLER
from nodeward_controller.model.policy.rules import Rules
from nodeward_controller.model.tests.rules import TestRule
from nodeward_controller.providers.bmc.config import PowerConfig
from nodeward_controller.providers.command import ExecConfig
from nodeward_controller.providers.inventory import InventoryConfig
from nodeward_controller.schedulers.kubernetes.config import KubernetesConfig, SunkConfig
from nodeward_controller.schedulers.slurm.config import SlurmConfig
from nodeward_controller.sources.alertmanager import AlertmanagerConfig
from nodeward_controller.sources.base import SourceConfig
from nodeward_controller.store.database import Database, Postgres

_SQLITE = "sqlite:///"
_SERVER = r"(\[[0-9A-Fa-f:.]+\]|[\w.%-]*)(:\d+)?"
# A password with a bare delimiter in it would pass for a host or a path, which messages show.
_POSTGRES = re.compile(rf"\w+://([^/?#@\[\]]*@)?{_SERVER}(,{_SERVER})*(/[^?#@]*)?(\?\w+=[^#&]*(&\w+=[^#&]*)*)?")


class Address(NamedTuple):
    host: str
    port: int

    @property
    def is_loopback(self) -> bool:
        return self.host in ("localhost", "::1") or self.host.startswith("127.")

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_address(text: object) -> Address:
    host, _, port = text.rpartition(":") if isinstance(text, str) else ("", "", "")
    if not host or not port.isdecimal() or not 0 < int(port) < 2**16:
        raise ValueError(f'must be a host and a port, such as "127.0.0.1:{DEFAULT_PORT}", not {text!r}')
    return Address(host.strip("[]"), int(port))


def parse_database(url: object, folder: Path = Path()) -> Database:
    if isinstance(url, str) and url.startswith(("postgresql://", "postgres://")):
        if not _POSTGRES.fullmatch(url):
            raise ValueError(
                "must look like postgresql://user@host/nodeward; percent-encode / ? # @ & [ ] in a password"
            )
        return Postgres(url)
    if not isinstance(url, str) or not url.startswith(_SQLITE) or url in (_SQLITE, f"{_SQLITE}:memory:"):
        raise ValueError(f"must look like {_SQLITE}/var/lib/nodeward/state.db or postgresql://user@host/nodeward")
    return folder / url.removeprefix(_SQLITE)


def _database(url: object, info: ValidationInfo) -> Database:
    return parse_database(url, (info.context or {}).get("folder", Path()))


def _own_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or parts.path.strip("/"):
        raise ValueError(f'must look like "https://controller1:{DEFAULT_PORT}", not {url!r}')
    return url.rstrip("/")


def _hostlist(text: str) -> str:
    hostlist.expand(text)
    return text


def _not_ours(name: str) -> str:
    if name in (AUTOMATION, CONTROLLER):
        raise ValueError(f"{name} is what the controller calls itself in the activity feed; choose another")
    return name


TokenName = Annotated[str, Field(pattern=r"^\w[\w.@+-]{0,99}$"), AfterValidator(_not_ours)]


class TokenConfig(Section):
    name: TokenName
    """The token's name. The activity feed shows it as the actor of all that the token does."""
    role: RoleName
    """What the token may do: see docs/security.md#tokens-and-roles."""
    token_file: ReadableFile
    """A file that holds the token's secret."""
    only_cluster: Name | None = None
    """The token sees and changes only this cluster: see docs/security.md#confined-tokens."""
    only_pool: Annotated[str, Field(min_length=1)] | None = None
    """The token sees and changes only this pool of `only_cluster`."""

    @model_validator(mode="after")
    def _has_a_cluster_for_its_pool(self) -> Self:
        if self.only_pool and not self.only_cluster:
            raise ValueError("only_pool needs only_cluster")
        return self


class TlsConfig(Section):
    cert_file: ReadableFile
    """The API's certificate, in PEM. It is read at the start and at each reload."""
    key_file: ReadableFile
    """That certificate's private key, in PEM. It is read at the same times."""
    ca_file: ReadableFile | None = None
    """The CA that signed the certificates of the other controllers, if you run several: see docs/failover.md."""


class WebhookConfig(Section):
    url_file: ReadableFile
    """A file that holds the URL, which is often a secret. It is read at the start and at each reload, and the URL is
    never logged or shown."""
    format: Literal["json", "slack", "pagerduty"] = "json"
    """`json` sends every field. `slack` sends only `text`, escaped so that a node's message cannot mention anyone or
    make a link. `pagerduty` sends events to PagerDuty, and needs `routing_key_file`."""
    routing_key_file: ReadableFile | None = None
    """For the format `pagerduty`: a file that holds the integration key of an Events API v2 integration."""
    clusters: list[Name] | None = None
    """The clusters to report on. By default, all of them."""
    events: list[Annotated[str, AfterValidator(known_kind)]] = [
        "operation.failed",
        "operation.blocked",
        "hold.contested",
        "hold.overdue",
    ]
    """The kinds of event to send, besides problems and warnings."""
    group_wait: Annotated[Duration, Field(ge=1, le=3600)] = 30.0
    """A message is sent once a cluster has had no news for this long, and at the latest after four times as long."""

    @model_validator(mode="after")
    def _has_a_routing_key_for_pagerduty(self) -> Self:
        if (self.format == "pagerduty") != bool(self.routing_key_file):
            raise ValueError('format = "pagerduty" and routing_key_file go together')
        return self


class NodeSet(Section):
    nodes: Annotated[str, AfterValidator(_hostlist)]
    """The nodes, as a hostlist such as `"gpu[01-64]"`."""


class _ClusterTables(Section):
    kubernetes: KubernetesConfig | None = None
    """How to reach Kubernetes, and what to write there: see docs/kubernetes.md."""
    slurm: SlurmConfig | None = None
    """How to reach Slurm, through its commands or through slurmrestd: see docs/slurm.md."""
    alertmanager: AlertmanagerConfig | None = None
    """An Alertmanager whose alerts become failing checks: see docs/signals.md#alertmanager."""
    automation: Rules = Rules()
    """What the controller does about a failing node by itself, and to how many nodes: see docs/automation.md."""
    tests: dict[TestName, TestRule] = {}
    """When the active test NAME is due, and how its results are judged. The command is in the agents' table of the same
    name: see docs/tests.md."""
    rack_label: str | None = None
    """The node label that names a node's rack. By default, well-known labels are tried: see docs/drift.md#racks."""

    @property
    def sources(self) -> dict[str, SourceConfig]:
        return {name: table for name, table in self if isinstance(table, SourceConfig)}

    @model_validator(mode="after")
    def _has_kubernetes_for_pods(self) -> Self:
        if self.slurm and self.slurm.pods and not self.kubernetes:
            raise ValueError("slurm.pods needs a kubernetes table beside it")
        return self


class ClusterConfig(_ClusterTables):
    pools: dict[Name, NodeSet] = {}
    """Puts nodes in a pool by name. This takes precedence over any Kubernetes label or Slurm partition."""
    racks: dict[Name, NodeSet] = {}
    """Puts nodes in a rack by name. This takes precedence over any label or topology: see docs/drift.md#racks."""
    provider: str | None = None
    """The name of the provider that makes the machines of the pools that you add: see docs/lifecycle.md."""
    power: PowerConfig | None = None
    """The nodes' BMCs, through which a repair power-cycles a node that does not answer: see docs/power.md."""
    sunk: SunkConfig = SunkConfig()
    """For a cluster that runs CoreWeave's SUNK. It needs a `kubernetes` table beside it: see docs/sunk.md."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if "sunk" in self.model_fields_set and not self.kubernetes:
            raise ValueError("sunk needs a kubernetes table beside it")
        self.pool_of_each_node()
        self.rack_of_each_node()
        return self

    def pool_of_each_node(self) -> dict[str, str]:
        return _by_node(self.pools, "pools")

    def rack_of_each_node(self) -> dict[str, str]:
        return _by_node(self.racks, "racks")


def _by_node(sets: dict[str, NodeSet], what: str) -> dict[str, str]:
    homes: dict[str, str] = {}
    for name, members in sets.items():
        for node in hostlist.expand(members.nodes):
            if homes.setdefault(node, name) != name:
                raise ValueError(f"{node} is in two {what}, {homes[node]} and {name}")
    return homes


class _ProviderTables(_ClusterTables):
    """What every kind of provider has. Its tables are those of the clusters that it builds."""

    create_deadline: Annotated[Duration, Field(gt=0)] = 2700.0
    """How long new machines may take to join and pass their checks. After that, the operation's unfinished machines are
    destroyed."""
    blocked_drain_deadline: Annotated[Duration, Field(gt=0)] = 600.0
    """How long a drain may stay blocked while nodes are being removed. After that, the nodes that are not yet destroyed
    go back to work."""
    poll_interval: Annotated[Duration, Field(ge=0.1)] = 10.0
    """The pause between two listings of the provider's machines."""

    def cluster(self, name: str) -> ClusterConfig:
        tables = {key: _filled_in(getattr(self, key), name) for key in ("kubernetes", "slurm", *self.sources)}
        return ClusterConfig.model_construct(
            automation=self.automation, tests=self.tests, rack_label=self.rack_label, **tables
        )


def _filled_in(value: Any, cluster: str) -> Any:
    if isinstance(value, Section):
        return value.model_copy(update={key: _filled_in(each, cluster) for key, each in value})
    if isinstance(value, tuple):
        return tuple(_filled_in(each, cluster) for each in value)
    if isinstance(value, str | Path):
        return type(value)(str(value).replace(CLUSTER_PLACEHOLDER, cluster))
    return value


class ExecProviderConfig(ExecConfig, _ProviderTables):
    pass


class InventoryProviderConfig(InventoryConfig, _ProviderTables):
    pass


ProviderConfig = ExecProviderConfig | InventoryProviderConfig


def _provider(table: object, info: ValidationInfo) -> ProviderConfig:
    kind = table.get("kind") if isinstance(table, dict) else None
    if kind not in ("exec", "inventory"):
        raise ValueError(f'kind must be "exec" or "inventory", not {kind!r}')
    return (ExecProviderConfig if kind == "exec" else InventoryProviderConfig).model_validate(
        table, context=info.context
    )


class ControllerConfig(Section):
    listen: Annotated[Address, PlainValidator(parse_address)] = Address("127.0.0.1", DEFAULT_PORT)
    """The address of the API and the dashboard."""
    advertise: Annotated[str, AfterValidator(_own_url)] | None = None
    """The URL at which other controllers of the same database reach this one: see docs/failover.md. By default it is
    made from `listen`."""
    database: Annotated[Database, PlainValidator(_database)] = Field(
        default_factory=lambda: state_folder() / "state.db"
    )
    """An SQLite file, as in `"sqlite:////var/lib/nodeward/state.db"`, or a `postgresql://` URL. By default, `state.db`
    in the state folder: see docs/configuration.md#the-state-folder."""
    keep_history: Annotated[Duration, Field(ge=86400, le=36500 * 86400)] = 90 * 86400.0
    """How long events, finished operations, availability and retired nodes are kept."""
    tls: TlsConfig | None = None
    """With this table the controller serves only HTTPS, and without it plain HTTP."""
    enroll: EnrollConfig | None = None
    """With this table the controller issues and renews the nodes' certificates. Without it, no node can enrol: see
    docs/enrollment.md."""
    webhooks: dict[Name, WebhookConfig] = {}
    """A URL that is told of problems, warnings and chosen events: see docs/monitoring.md."""
    broker: BrokerConfig | None = None
    """The MQTT broker to which the agents report. Its files are read again at each connection, so renewing them needs
    no restart."""
    embedded_broker_port: Annotated[int, Field(gt=0, lt=2**16)] = 1883
    """If there is no `[broker]` table, a broker runs inside the controller on this port. It listens on loopback only,
    and is for trials on one machine."""
    tokens: list[TokenConfig] = []
    """A token for the API. If the file lists none, the controller writes an admin token to `admin.token` in its state
    folder, where the CLI on the same machine finds it."""
    clusters: dict[Name, ClusterConfig] = {}
    """An existing cluster for the controller to look after. Agents give NAME in their `cluster` key. With neither a
    `kubernetes` nor a `slurm` table, its nodes are watched but cannot be cordoned."""
    providers: dict[Name, Annotated[ProviderConfig, PlainValidator(_provider)]] = {}
    """A provider, which makes and destroys machines: see docs/providers.md. `rack_label` and the tables under it apply
    to the clusters that it builds, and `{cluster}` in a path or an address there stands for the cluster's name."""

    @model_validator(mode="after")
    def _providers_exist(self) -> Self:
        for name, cluster in self.clusters.items():
            if cluster.provider is not None and cluster.provider not in self.providers:
                raise ValueError(f"clusters.{name}.provider: there is no table [providers.{cluster.provider}]")
        return self

    @property
    def own_url(self) -> str:
        if self.advertise:
            return self.advertise
        host = socket.getfqdn() if self.listen.host in ("0.0.0.0", "::") else self.listen.host
        return f"{'https' if self.tls else 'http'}://{Address(host, self.listen.port)}"

    def of_cluster(self, name: str, provider: str | None) -> ClusterConfig:
        """Its own tables if the config adopts it, and else its provider's."""
        if name in self.clusters:
            return self.clusters[name]
        return self.providers[provider].cluster(name) if provider in self.providers else ClusterConfig()
