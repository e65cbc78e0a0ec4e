"""The `slurm` table of a cluster's config."""

import re
from collections import Counter
from typing import Annotated

from pydantic import AfterValidator, Field, PlainValidator, field_validator

from nodeward_common import hostlist
from nodeward_common.config import Duration, Name, Section
from nodeward_common.selectors import SelectorText
from nodeward_controller.model.nodes import signals
from nodeward_controller.schedulers.slurm.access import SlurmAccess


def _pattern(text: object) -> re.Pattern[str]:
    try:
        if isinstance(text, str) and text:
            return re.compile(text)
    except re.error as error:
        raise ValueError(f"is no regular expression: {error}") from None
    raise ValueError(f'must be a regular expression, such as "^NHC:", not {text!r}')


_CheckName = Annotated[str, AfterValidator(signals.configurable)]


class PodsConfig(Section):
    """Present where slurmd runs as a pod, under an operator that drains Slurm when Kubernetes is cordoned."""

    selector: SelectorText
    """The label selector of slurmd's pods. Try it with `kubectl get pods -l`."""
    namespace: Name | None = None
    """The namespace of those pods. By default, all namespaces."""
    job_schedulers: tuple[str, ...] = ()
    """Further values of `schedulerName` whose pods are Slurm jobs. Any name that contains `slurm` counts already."""
    operator_prefixes: tuple[str, ...] = ("k8s:", "slurm-operator:")
    """How the reasons of the operator's own drains begin."""


class SlurmConfig(SlurmAccess):
    poll_interval: Annotated[Duration, Field(ge=0.1)] = 2.0
    """The pause between two reads of the nodes, and the shortest between two reads of the jobs during a drain."""
    names: dict[str, str] = {}
    """Maps Slurm's node names to those that the agents and Kubernetes use. Each side may be a hostlist. By default, the
    names are the same."""
    pods: PodsConfig | None = None
    """For clusters where slurmd runs as a pod, under an operator that drains a Slurm node when its Kubernetes node is
    cordoned: see docs/slurm.md#slurm-on-kubernetes."""
    reasons: dict[_CheckName, Annotated[re.Pattern[str], PlainValidator(_pattern)]] = {}
    """Hands other tools' drains to Nodeward. Each key is a check's name, and that check fails while a node is drained
    with a reason that matches: see docs/signals.md#slurm-reasons."""

    @field_validator("names")
    @classmethod
    def _pair_up(cls, lists: dict[str, str]) -> dict[str, str]:
        pairs: list[tuple[str, str]] = []
        for left, right in lists.items():
            in_slurm, hosts = hostlist.expand(left), hostlist.expand(right)
            if len(in_slurm) != len(hosts):
                raise ValueError(f"{left} is {len(in_slurm)} names, but {right} is {len(hosts)}")
            pairs += zip(in_slurm, hosts, strict=True)
        for side in zip(*pairs, strict=True):
            if (commonest := Counter(side).most_common(1)[0])[1] > 1:
                raise ValueError(f"{commonest[0]} is mapped twice")
        return dict(pairs)
