"""Which keys a reload takes up."""

import tomllib

import pytest

from nodeward_controller.config import ControllerConfig
from nodeward_controller.config_changes import compare

PROD = "[clusters.prod]\n"
LAB = '[providers.lab]\nkind = "exec"\ncommand = ["lab"]\n'


def config(text):
    return ControllerConfig.model_validate(tomllib.loads(text))


@pytest.mark.parametrize(
    ("before", "after", "reloadable", "need_restart"),
    [
        (PROD, f'listen = "127.0.0.1:8470"\n{PROD}automation.probation = "10m" # the defaults', [], []),
        (PROD, PROD + 'automation.mode = "drain"', ["clusters.prod.automation.mode"], []),
        (PROD, PROD + "automation.pools.a.max_held = 3", ["clusters.prod.automation.pools.a"], []),
        (PROD + 'pools.a.nodes = "n1"', PROD, ["clusters.prod.pools.a"], []),
        (
            PROD,
            PROD + "automation.drain.delete_emptydir_data = false",
            ["clusters.prod.automation.drain.delete_emptydir_data"],
            [],
        ),
        (PROD, f'listen = "127.0.0.1:1"\n{PROD}rack_label = "row"', ["clusters.prod.rack_label"], ["listen"]),
        (PROD, '[clusters.test]\nautomation.mode = "drain"', [], ["clusters.prod", "clusters.test"]),
        (PROD + "slurm = {}", PROD + "slurm.poll_interval = 77", [], ["clusters.prod.slurm.poll_interval"]),
        (PROD, PROD + 'alertmanager.url = "http://127.0.0.1:9093"', [], ["clusters.prod.alertmanager"]),
        (
            PROD + 'slurm.reasons = {nhc = "^NHC", same = "^x"}\nkubernetes = {}',
            PROD + 'slurm.reasons = {nhc = "^nhc", same = "^x"}\nkubernetes.conditions.KernelDeadlock = "True"',
            [],
            ["clusters.prod.kubernetes.conditions.KernelDeadlock", "clusters.prod.slurm.reasons.nhc"],
        ),
        (
            PROD,
            PROD + 'automation.platform_maintenance.drain = true\nracks.r1.nodes = "n1"',
            ["clusters.prod.automation.platform_maintenance.drain", "clusters.prod.racks.r1"],
            [],
        ),
        ("", 'database = "postgresql://me:secret@db/nodeward"', [], ["database"]),
        ("", f'tls = {{cert_file = "{__file__}", key_file = "{__file__}"}}', [], ["tls"]),
        (
            LAB,
            LAB + 'poll_interval = 1\nautomation.mode = "drain"',
            ["providers.lab.automation.mode"],
            ["providers.lab.poll_interval"],
        ),
    ],
)
def test_a_change_is_taken_up_or_needs_a_restart(before, after, reloadable, need_restart):
    changes = compare(config(before), config(after))
    assert (changes.reloadable, changes.need_restart) == (reloadable, need_restart)
    again = compare(changes.config, config(after))
    assert (again.reloadable, again.need_restart) == ([], need_restart)
