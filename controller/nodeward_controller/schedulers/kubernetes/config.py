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
    """A file, or several as in KUBECONFIG. With none, the service account of the controller's pod."""
    context: str | None = None
    pool_label: str | None = None
    taint: bool = False
    publish_condition: bool | None = None
    """By default, wherever automation may cordon."""
    conditions: dict[Annotated[str, AfterValidator(signals.configurable)], _Trouble] = Field(
        default={}, max_length=signals.MOST_CHECKS
    )
    """The status that means trouble. Each condition becomes a check of its name."""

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
    namespace: Annotated[str, Field(pattern=r"^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$")] | None = None
    """Where to look for the SunkCluster; by default, everywhere."""
    version: str | None = None
    outside_coreweave: bool = False
    allow_scaling: bool = False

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
