"""The `kubernetes` and `sunk` tables of a cluster's config."""

import os
from functools import partial
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    TypeAdapter,
    ValidationInfo,
    field_validator,
    model_validator,
)

from nodeward_common.config import ReadableFile, Section
from nodeward_controller.model.clusters.sunk import parse_version, self_service_obstacles
from nodeward_controller.model.nodes import signals

_Trouble = Annotated[Literal["True", "False"], BeforeValidator(lambda given: str(given).capitalize())]


class KubernetesConfig(Section):
    kubeconfig: str | None = None
    """A kubeconfig file, or several with `:` between them. By default, the controller uses the service account of its
    pod."""
    context: str | None = None
    """A context in that file. By default, the file's current one."""
    pool_label: str | None = None
    """The node label that names a node's pool."""
    taint: bool = False
    """Also taint the nodes that Nodeward cordons. Use it where other automation clears plain cordons."""
    publish_condition: bool | None = None
    """Whether to publish each node's health as a Node condition. By default it is published wherever automation may
    cordon. `true` publishes it in `observe` mode too, and `false` never does."""
    conditions: dict[Annotated[str, AfterValidator(signals.configurable)], _Trouble] = Field(
        default={}, max_length=signals.MOST_CHECKS
    )
    """Node conditions of other tools, each with the status that means trouble. Each becomes a check of the same name:
    see docs/signals.md#kubernetes-conditions."""

    @field_validator("kubeconfig", mode="before")
    @classmethod
    def _are_readable(cls, paths: object, info: ValidationInfo) -> object:
        if not isinstance(paths, str | Path):
            return paths
        check = partial(TypeAdapter[Path](ReadableFile).validate_python, context=info.context)
        return os.pathsep.join(str(check(path)) for path in str(paths).split(os.pathsep))

    @property
    def kubeconfig_files(self) -> list[Path]:
        return [Path(path) for path in self.kubeconfig.split(os.pathsep)] if self.kubeconfig else []


class SunkConfig(Section):
    mode: Literal["detect", "self-service", "standard"] = "detect"
    """Which kind of SUNK the cluster runs. `detect` tells it from what is in Kubernetes."""
    namespace: Annotated[str, Field(pattern=r"^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$")] | None = None
    """The namespace of the `SunkCluster`. By default, all namespaces are searched."""
    version: str | None = None
    """The version of SUNK, such as `"8.1"`. It only serves to check that `mode` is possible."""
    outside_coreweave: bool = False
    """The cluster does not run on CoreWeave. This too only serves to check `mode`."""
    allow_scaling: bool = False
    """Let `nodeward pool scale` change a node count in the `SunkCluster`."""

    @field_validator("version", mode="before")
    @classmethod
    def _is_a_version(cls, version: object) -> object:
        if isinstance(version, str):
            parse_version(version)
        elif version is not None:
            raise ValueError('must be in quotes, such as "8.10", which as a number would be 8.1')
        return version

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        obstacles = self_service_obstacles(self.version, outside_coreweave=self.outside_coreweave)
        if obstacles and self.mode == "self-service":
            raise ValueError(f'{", and ".join(obstacles)}; set mode = "standard"')
        return self
