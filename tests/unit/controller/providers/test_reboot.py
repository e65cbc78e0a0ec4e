"""The optional reboot of both providers, against stand-in programs."""

import pytest
from pydantic import ValidationError

from nodeward_controller.providers.base import ProviderError
from nodeward_controller.providers.command import ExecConfig, ExecProvider
from nodeward_controller.providers.inventory import InventoryConfig, InventoryProvider
from tests.rigs.providers import Provider


class Ledger:
    document = None

    async def load(self):
        return self.document

    async def save(self, document):
        self.document = document


async def test_exec_has_the_verb_only_if_its_config_says_so(tmp_path):
    with Provider(tmp_path) as site:
        assert not ExecProvider(ExecConfig(kind="exec", command=site.command)).can_reboot
        provider = ExecProvider(ExecConfig(kind="exec", command=site.command, reboot=True))
        machine = site.add_foreign("prod", "n1")
        assert provider.can_reboot
        await provider.reboot("prod", machine)
        assert site.calls() == [{"verb": "reboot", "cluster": "prod", "id": machine, "node": "n1"}]
        assert site.nodes() == ["n1"]


async def test_the_inventory_reboots_only_a_host_that_the_cluster_has_claimed(tmp_path):
    table = {"kind": "inventory", "spares": {"h100": "gpu1"}, "join": ["true", "{node}"], "leave": ["true", "{node}"]}
    assert not InventoryProvider(InventoryConfig(**table), Ledger()).can_reboot
    with pytest.raises(ValidationError, match="cannot know which host"):
        InventoryConfig(**table, reboot=["true"])

    provider = InventoryProvider(InventoryConfig(**table, reboot=["touch", f"{tmp_path}/{{node}}"]), Ledger())
    machine = await provider.create("prod", "gpu", "gpu1", "h100")
    with pytest.raises(ProviderError, match="has no host with the id"):
        await provider.reboot("other", machine)
    assert not (tmp_path / "gpu1").exists()
    await provider.reboot("prod", machine)
    assert (tmp_path / "gpu1").exists()
