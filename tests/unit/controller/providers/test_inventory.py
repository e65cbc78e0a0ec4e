"""The `inventory` provider, whose hosts are files: a host is in a cluster while its file exists."""

import asyncio
import json

import pytest
from pydantic import ValidationError

from nodeward_controller.model.clusters.machines import Machine
from nodeward_controller.providers import inventory
from nodeward_controller.providers.base import ProviderError
from nodeward_controller.providers.inventory import InventoryConfig, InventoryProvider
from nodeward_controller.store.database import StoreError
from tests.rigs.turns import threads_of


class Ledger:
    def __init__(self):
        self.document = None
        self.saves = 0
        self.breaks_at = None
        self.breaks_after_saving = False

    async def load(self):
        document = self.document
        await asyncio.sleep(0)
        return document

    async def save(self, document):
        self.saves += 1
        if self.saves != self.breaks_at or self.breaks_after_saving:
            self.document = document
        if self.saves == self.breaks_at:
            raise StoreError("the disk is full")


class Site:
    def __init__(self, folder):
        self.folder = folder
        self.ledger = Ledger()

    def provider(self, **changes):
        """A new one, as after a restart."""
        config = {
            "kind": "inventory",
            "spares": {"h100": "gpu[2-3],gpu1", "cpu": "cpu1"},
            "join": ["sh", "-c", 'echo "$1" >>"$0"', f"{self.folder}/{{node}}", "{cluster}/{pool} {other}"],
            "leave": ["rm", "-f", f"{self.folder}/{{node}}"],
        }
        return InventoryProvider(InventoryConfig(**config | changes), self.ledger)

    def joined(self):
        return {file.name: file.read_text().splitlines() for file in self.folder.iterdir()}


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


async def test_a_host_is_claimed_once_returned_and_claimed_under_a_new_id(site):
    provider = site.provider()
    assert await provider.spare_names("h100") == ["gpu2", "gpu3", "gpu1"]
    first, again, other = await asyncio.gather(*(provider.create("a", "p", f"gpu{n}", "h100") for n in (2, 2, 3)))
    assert first == again
    assert site.joined() == {"gpu2": ["a/p {other}"], "gpu3": ["a/p {other}"]}
    assert await provider.machines("a") == [Machine(first, "gpu2", "p"), Machine(other, "gpu3", "p")]
    assert (await provider.machines("b"), await provider.spare_names("h100")) == ([], ["gpu1"])

    await asyncio.gather(provider.destroy("a", first), provider.destroy("a", first))
    assert await provider.create("a", "p", "gpu2", "h100") != first
    await provider.destroy("a", first)
    await provider.destroy("b", other)
    assert site.joined().keys() == {"gpu2", "gpu3"}


async def test_only_a_free_spare_of_the_right_type_is_taken(site):
    provider = site.provider()
    await provider.create("a", "p", "gpu1", "h100")
    for node, why in (("gpu1", "pool p of cluster a has it"), ("cpu1", "spares of type h100"), ("x", "not among")):
        with pytest.raises(ProviderError, match=why):
            await provider.create("b", "p", node, "h100")
    assert site.joined().keys() == {"gpu1"}


async def test_a_host_stays_claimed_from_a_failed_join_until_a_leave_succeeds(site):
    broken = site.provider(join=["sh", "-c", "echo no route to {node} >&2; exit 255"], leave=["false", "{node}"])
    with pytest.raises(ProviderError, match="`join` command for gpu1 exited with 255: no route to gpu1"):
        await broken.create("a", "p", "gpu1", "h100")
    (machine,) = await broken.machines("a")
    with pytest.raises(ProviderError, match="`leave` command for gpu1 exited with 1"):
        await broken.destroy("a", machine.id)
    with pytest.raises(ProviderError, match="its `leave` command has not succeeded"):
        await site.provider().create("a", "p", "gpu1", "h100")
    assert await broken.spare_names("h100") == ["gpu2", "gpu3"]
    await site.provider(spares={}).destroy("a", machine.id)
    assert await broken.machines("a") == []


@pytest.mark.parametrize("after_saving", [False, True])
@pytest.mark.parametrize("save", [1, 2, 3, 4])
async def test_a_crash_at_any_save_hides_no_host_and_ends_the_same(site, save, after_saving):
    site.ledger.breaks_at, site.ledger.breaks_after_saving = save, after_saving
    crashes = []

    async def with_restart(call):
        try:
            return await call(site.provider())
        except ProviderError as error:
            crashes.append(str(error))
        assert site.joined().keys() <= {machine.node for machine in await site.provider().machines("a")}
        return await call(site.provider())

    machine_id = await with_restart(lambda provider: provider.create("a", "p", "gpu1", "h100"))
    assert await site.provider().machines("a") == [Machine(machine_id, "gpu1", "p")]
    assert site.joined().keys() == {"gpu1"}
    await with_restart(lambda provider: provider.destroy("a", machine_id))
    assert (await site.provider().machines("a"), site.joined()) == ([], {})
    assert crashes == ["the inventory's claim on gpu1 cannot be stored: the disk is full"]


async def test_claims_of_this_release_are_read_and_those_of_a_newer_one_are_left_alone(site):
    claims = [{"id": "gpu1-0a", "node": "gpu1", "cluster": "a", "pool": "p", "stage": "joined"}]
    site.ledger.document = json.dumps({"version": 1, "claims": claims})
    assert await site.provider().machines("a") == [Machine("gpu1-0a", "gpu1", "p")]
    site.ledger.document = json.dumps({"version": 2, "claims": claims})
    with pytest.raises(ProviderError, match="newer release"):
        await site.provider().create("a", "p", "gpu2", "h100")
    assert (site.ledger.saves, site.joined()) == (0, {})


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"spares": {"a": "n[1-2]", "b": "n2"}}, "n2 has two instance types, a and b"),
        ({"spares": {"a": "n[1-"}}, "unbalanced brackets"),
        ({"spares": {"a": "-rf"}}, "'-rf' is not a node's name"),
        ({"join": ["join.sh", "{host}"]}, "must have {node} in an argument"),
    ],
)
def test_a_mistake_in_the_config_is_named(site, changes, complaint):
    with pytest.raises(ValidationError, match=complaint):
        site.provider(**changes)


async def test_many_claims_are_parsed_once_and_like_their_storing_off_the_event_loop(site, monkeypatch):
    claims = [{"id": f"m{n}", "node": f"old{n}", "cluster": "a", "pool": "p", "stage": "joined"} for n in range(100)]
    site.ledger.document = json.dumps({"version": 1, "claims": claims})
    parsed, dumped = threads_of(monkeypatch, inventory, "_parse"), threads_of(monkeypatch, inventory, "_dump")
    await (provider := site.provider()).destroy("a", "m0")
    assert (len(await provider.machines("a")), parsed, dumped) == (99, [True], [True, True])
    assert json.loads(site.ledger.document) == {"version": 1, "claims": claims[1:]}
