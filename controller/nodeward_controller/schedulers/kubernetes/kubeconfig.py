"""Reading kubeconfig files as kubectl does. Each key that it knows is honoured, or refused by name."""

import contextlib
import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

import yaml
from pydantic import (
    AfterValidator,
    Base64Bytes,
    BaseModel,
    ConfigDict,
    Field,
    JsonValue,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from yarl import URL

from nodeward_common.config import ConfigError, read_text
from nodeward_common.text import did_you_mean
from nodeward_controller.schedulers.kubernetes.proxies import parse_proxy

_SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


def _beside_kubeconfig(path: Path, info: ValidationInfo) -> Path:
    folder: Path = info.context or Path()
    return folder / path


def check_header(value: str) -> str:
    if not (value := value.strip()).isprintable():
        raise ValueError("must be one line of text")
    return value


_File = Annotated[Path, AfterValidator(_beside_kubeconfig)]
HeaderValue = Annotated[str, AfterValidator(check_header)]


class Keys(BaseModel):
    """As in Go, an unknown key is passed over, and one that is null or empty is not set."""

    model_config = ConfigDict(frozen=True, defer_build=True, alias_generator=lambda name: name.replace("_", "-"))

    @model_validator(mode="before")
    @classmethod
    def _without_the_unset(cls, keys: object) -> object:
        if not isinstance(keys, dict):
            raise ValueError("must be a mapping")
        return {key: value for key, value in keys.items() if value not in (None, "")}


class _Extension(Keys):
    name: str = ""
    extension: JsonValue = None


class ClusterEntry(Keys):
    server: str
    tls_server_name: str | None = None
    insecure_skip_tls_verify: bool = False
    certificate_authority: _File | None = None
    certificate_authority_data: Base64Bytes | None = None
    proxy_url: str | None = None
    disable_compression: bool = False
    extensions: tuple[_Extension, ...] = ()

    @field_validator("server")
    @classmethod
    def _is_a_url(cls, server: str) -> str:
        url = URL(server)
        if url.scheme not in ("https", "http") or not url.host:
            raise ValueError("must look like https://host:6443")
        if url.user or url.password:
            raise ValueError("cannot hold a login; give the user a username and a password")
        return server

    @field_validator("proxy_url")
    @classmethod
    def _is_a_proxy(cls, proxy_url: str) -> str:
        parse_proxy(proxy_url)
        return proxy_url

    @model_validator(mode="after")
    def _verifies_or_not(self) -> Self:
        if self.insecure_skip_tls_verify and (self.certificate_authority or self.certificate_authority_data):
            raise ValueError("insecure-skip-tls-verify cannot go with a certificate-authority")
        return self


class _Variable(Keys):
    name: str
    value: str = ""


class Exec(Keys):
    api_version: str = Field(alias="apiVersion")
    command: str
    args: tuple[str, ...] = ()
    env: tuple[_Variable, ...] = ()
    install_hint: str = Field("", alias="installHint")
    provide_cluster_info: bool = Field(False, alias="provideClusterInfo")
    interactive_mode: Literal["Never", "IfAvailable", "Always"] = Field("IfAvailable", alias="interactiveMode")

    @field_validator("command")
    @classmethod
    def _is_beside_kubeconfig_or_on_the_path(cls, command: str, info: ValidationInfo) -> str:
        return str(_beside_kubeconfig(Path(command), info)) if "/" in command else command

    @field_validator("interactive_mode")
    @classmethod
    def _needs_no_terminal(cls, mode: str) -> str:
        if mode == "Always":
            raise ValueError("cannot be Always, as the controller has no terminal")
        return mode


class User(Keys):
    client_certificate: _File | None = None
    client_certificate_data: Base64Bytes | None = None
    client_key: _File | None = None
    client_key_data: Base64Bytes | None = Field(None, repr=False)
    token: HeaderValue = Field("", repr=False)
    token_file: _File | None = Field(None, alias="tokenFile")
    username: str = ""
    password: str = Field("", repr=False)
    exec: Exec | None = None
    auth_provider: object = None
    as_user: HeaderValue = Field("", alias="as")
    as_uid: HeaderValue = ""
    as_groups: tuple[HeaderValue, ...] = ()
    as_user_extra: dict[str, tuple[HeaderValue, ...]] = {}

    @field_validator("auth_provider")
    @classmethod
    def _is_unset(cls, _provider: object) -> None:
        raise ValueError("is not supported; use an exec plugin, such as kubelogin for oidc")

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if (self.client_certificate or self.client_certificate_data) and not (self.client_key or self.client_key_data):
            raise ValueError("client-certificate needs client-key or client-key-data")
        if (self.as_uid or self.as_groups or self.as_user_extra) and not self.as_user:
            raise ValueError("as-uid, as-groups and as-user-extra need as")
        return self


class _Names(Keys):
    """What a context points at. Its namespace plays no part, as each of our requests names its own."""

    cluster: str
    user: str = ""


class _Entry(Keys):
    """It is validated only once it is chosen, so that other users and clusters may hold what we would refuse."""

    name: str = ""
    cluster: object = {}
    user: object = {}
    context: object = {}


class _Document(Keys):
    current_context: str = ""
    clusters: tuple[_Entry, ...] = ()
    users: tuple[_Entry, ...] = ()
    contexts: tuple[_Entry, ...] = ()


@dataclass(frozen=True, slots=True)
class Context:
    name: str
    cluster: ClusterEntry
    user: User


Model = TypeVar("Model", bound=Keys)


class Kubeconfig:
    """One file, or several that are merged as those in KUBECONFIG are: the first to set a name wins. May block."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._documents = {path: _read(path) for path in paths}

    @property
    def current_context(self) -> str:
        return next(filter(None, (document.current_context for document in self._documents.values())), "")

    def has_context(self, name: str) -> bool:
        return any(entry.name == name for _, entry in self._entries("context"))

    def context(self, name: str) -> Context:
        if not name:
            raise ConfigError("current-context: is not set; set it, or `context` in the controller's config")
        names = self._chosen("context", name, _Names)
        user = self._chosen("user", names.user, User) if names.user else User()
        return Context(name, self._chosen("cluster", names.cluster, ClusterEntry), user)

    def _chosen(self, kind: str, name: str, model: type[Model]) -> Model:
        for path, entry in self._entries(kind):
            if entry.name == name:
                return validated(model, getattr(entry, kind), f"{kind} {name}", path.absolute().parent)
        known = [entry.name for _, entry in self._entries(kind)]
        raise ConfigError(f"{kind}s: none is named {name}{did_you_mean(name, known)}")

    def _entries(self, kind: str) -> Iterator[tuple[Path, _Entry]]:
        return ((path, entry) for path, each in self._documents.items() for entry in getattr(each, f"{kind}s"))


def service_account() -> Context:
    """What a pod is given to log in with."""
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT")
    if not host or not port:
        raise ConfigError(
            "KUBERNETES_SERVICE_HOST or its port is not set; outside a pod, set `kubeconfig` in the config"
        )
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    cluster = validated(
        ClusterEntry, {"server": server, "certificate-authority": "ca.crt"}, "the pod", _SERVICE_ACCOUNT
    )
    return Context("", cluster, validated(User, {"tokenFile": "token"}, "the pod", _SERVICE_ACCOUNT))


def validated(model: type[Model], keys: object, subject: str, folder: Path | None = None) -> Model:
    """Its error names the key, and never shows the value, which may be a secret."""
    try:
        return model.model_validate(keys, context=folder)
    except ValidationError as error:
        mistake = error.errors()[0]
        cause = "is required" if mistake["type"] == "missing" else mistake["msg"].removeprefix("Value error, ")
        raise ConfigError(": ".join(filter(None, (subject, ".".join(map(str, mistake["loc"])), cause)))) from None


class _Loader(yaml.SafeLoader):
    """To kubectl, what looks like a date is text."""


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _loader, node: node.value)


def _read(path: Path) -> _Document:
    text = read_text(path)
    try:
        return validated(_Document, _parse(text) or {}, str(path))
    except yaml.YAMLError as error:  # its own words would quote the line, which may hold a secret
        mark = getattr(error, "problem_mark", None)
        raise ConfigError(f"{path}: not valid YAML" + (f" at line {mark.line + 1}" if mark else "")) from None


def _parse(text: str) -> Any:
    with contextlib.suppress(ValueError):
        return json.loads(text)  # PyYAML would refuse the tabs that JSON may be indented with
    return next(yaml.load_all(text, _Loader), None)
