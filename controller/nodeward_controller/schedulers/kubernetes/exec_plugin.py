"""Running a kubeconfig's credential plugin."""

import base64
import json
import os
import shutil
from typing import Literal, Self

from pydantic import AwareDatetime, Field, JsonValue, model_validator

from nodeward_common.config import ConfigError
from nodeward_common.masking import mask
from nodeward_common.runtime.processes import Slot, StillRunning
from nodeward_common.text import describe_exit
from nodeward_controller.schedulers.kubernetes.kubeconfig import ClusterEntry, Exec, HeaderValue, Keys, validated

_TIMEOUT = 30.0
_LONGEST_REPLY = 1024 * 1024
_EXTENSION = "client.authentication.k8s.io/exec"


class Credential(Keys):
    token: HeaderValue = Field("", repr=False)
    certificate: str = Field("", alias="clientCertificateData")
    key: str = Field("", alias="clientKeyData", repr=False)
    expires: AwareDatetime | None = Field(None, alias="expirationTimestamp")

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if bool(self.certificate) != bool(self.key) or not (self.token or self.key):
            raise ValueError("must have a token, or both clientCertificateData and clientKeyData")
        return self


class _Reply(Keys):
    kind: Literal["ExecCredential"] = "ExecCredential"
    api_version: str = Field(alias="apiVersion")
    status: Credential


async def run_plugin(slot: Slot, plugin: Exec, cluster: ClusterEntry, authority: bytes) -> Credential:
    """Raises ConfigError. `authority` is the cluster's certificate authority, as PEM."""
    subject = f"exec: {plugin.command}"
    spec: dict[str, JsonValue] = {"interactive": False}
    if plugin.provide_cluster_info:
        spec["cluster"] = _cluster_info(cluster, authority)
    request = json.dumps({"kind": "ExecCredential", "apiVersion": plugin.api_version, "spec": spec})
    env = {**os.environ, **{each.name: each.value for each in plugin.env}, "KUBERNETES_EXEC_INFO": request}
    program = plugin.command if "/" in plugin.command else shutil.which(plugin.command)  # on our PATH, not the plugin's
    try:
        command = [program or plugin.command, *plugin.args]
        finished = await slot.run(command, timeout=_TIMEOUT, env=env, max_output=_LONGEST_REPLY)
    except TimeoutError:
        raise ConfigError(f"{subject}: was killed after {_TIMEOUT:g} s") from None
    except FileNotFoundError:
        raise ConfigError(f"{subject}: not found. {plugin.install_hint}".rstrip(". \n")) from None
    except (OSError, ValueError, StillRunning) as error:
        raise ConfigError(f"{subject}: cannot be run: {error}") from None
    if finished.code:
        raise ConfigError(f"{subject}: {describe_exit(finished.code, mask(finished.stderr).strip())}")
    try:
        reply = validated(_Reply, json.loads(finished.stdout), f"{subject}: its output")
    except ValueError:
        raise ConfigError(f"{subject}: its output is not JSON") from None
    if reply.api_version != plugin.api_version:
        raise ConfigError(f"{subject}: its output has the apiVersion {reply.api_version}, not {plugin.api_version}")
    return reply.status


def _cluster_info(cluster: ClusterEntry, authority: bytes) -> dict[str, JsonValue]:
    info = cluster.model_dump(
        by_alias=True,
        exclude_defaults=True,
        include={"server", "tls_server_name", "insecure_skip_tls_verify", "proxy_url", "disable_compression"},
    )
    if authority:
        info["certificate-authority-data"] = base64.b64encode(authority).decode()
    return info | {"config": next((each.extension for each in cluster.extensions if each.name == _EXTENSION), None)}
