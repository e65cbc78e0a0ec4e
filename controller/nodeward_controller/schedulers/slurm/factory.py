"""The client that a cluster's settings call for."""

from nodeward_controller.schedulers.slurm.access import SlurmAccess
from nodeward_controller.schedulers.slurm.client import SlurmClient
from nodeward_controller.schedulers.slurm.commands import CommandClient
from nodeward_controller.schedulers.slurm.rest import RestClient


def connect(access: SlurmAccess) -> SlurmClient:
    """Nothing is asked of Slurm until the first call."""
    return RestClient(access) if access.rest_url else CommandClient(access.conf)
