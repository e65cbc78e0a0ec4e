"""An edit that the database can never store, among others that are stored with it."""

import asyncio

import pytest

from nodeward_common.api import orders
from nodeward_controller.operations.workflows import cordon
from nodeward_controller.store.database import Unstorable
from tests.rigs.virtual.cluster import VirtualCluster

pytestmark = pytest.mark.looptime


async def test_an_edit_that_cannot_be_stored_fails_alone():
    async with VirtualCluster({"a": 5}) as rig:
        commit = rig.store.commit

        async def refusing(changes, **options):
            if ("prod", "a2") in changes.node_intents:
                raise Unstorable("not that one")
            await commit(changes, **options)

        rig.store.commit = refusing
        asked = (rig.command(cordon.submit, orders.Cordon(nodes=[f"a{number}"])) for number in range(5))
        outcomes = await asyncio.gather(*asked, return_exceptions=True)
        await rig.wait(1)
        assert [isinstance(each, Unstorable) for each in outcomes] == [False, False, True, False, False]
        assert set(rig.scheduler.closed()) == {"a0", "a1", "a3", "a4"}
