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
    role: RoleName
    token_file: ReadableFile
    only_cluster: Name | None = None
    only_pool: Annotated[str, Field(min_length=1)] | None = None

    @model_validator(mode="after")
    def _has_a_cluster_for_its_pool(self) -> Self:
        if self.only_pool and not self.only_cluster:
            raise ValueError("only_pool needs only_cluster")
        return self


class TlsConfig(Section):
    cert_file: ReadableFile
    key_file: ReadableFile
    ca_file: ReadableFile | None = None
    """To check the certificates of other controllers with."""


class WebhookConfig(Section):
    url_file: ReadableFile
    """A file, as the URL is often the only secret."""
    format: Literal["json", "slack"] = "json"
    clusters: list[Name] | None = None
    events: list[Annotated[str, AfterValidator(known_kind)]] = [
        "operation.failed",
        "operation.blocked",
        "hold.contested",
        "hold.overdue",
    ]
    """The kinds to send, besides problems and warnings."""
    group_wait: Annotated[Duration, Field(ge=1, le=3600)] = 30.0


class NodeSet(Section):
    nodes: Annotated[str, AfterValidator(_hostlist)]


class _ClusterTables(Section):
    kubernetes: KubernetesConfig | None = None
    slurm: SlurmConfig | None = None
    alertmanager: AlertmanagerConfig | None = None
    automation: Rules = Rules()
    tests: dict[TestName, TestRule] = {}
    rack_label: str | None = None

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
    racks: dict[Name, NodeSet] = {}
    provider: str | None = None
    power: PowerConfig | None = None
    sunk: SunkConfig = SunkConfig()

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
    blocked_drain_deadline: Annotated[Duration, Field(gt=0)] = 600.0
    poll_interval: Annotated[Duration, Field(ge=0.1)] = 10.0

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
    advertise: Annotated[str, AfterValidator(_own_url)] | None = None
    """Where other controllers of the same database reach this one."""
    database: Annotated[Database, PlainValidator(_database)] = Field(
        default_factory=lambda: state_folder() / "state.db"
    )
    keep_history: Annotated[Duration, Field(ge=86400, le=36500 * 86400)] = 90 * 86400.0
    """For events, finished operations and availability."""
    tls: TlsConfig | None = None
    enroll: EnrollConfig | None = None
    webhooks: dict[Name, WebhookConfig] = {}
    broker: BrokerConfig | None = None
    embedded_broker_port: Annotated[int, Field(gt=0, lt=2**16)] = 1883
    tokens: list[TokenConfig] = []
    clusters: dict[Name, ClusterConfig] = {}
    providers: dict[Name, Annotated[ProviderConfig, PlainValidator(_provider)]] = {}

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
