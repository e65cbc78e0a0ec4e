"""The `kubernetes` table of a cluster's config."""

from nodeward_common.config import ReadableFile, Section


class KubernetesConfig(Section):
    kubeconfig: ReadableFile | None = None
    """Without one, the service account of the pod that the controller runs in."""
    context: str | None = None
    pool_label: str | None = None
    taint: bool = False
    publish_condition: bool | None = None
    """By default, wherever automation may cordon."""
