"""Telling machines apart by the identifiers that are known of each."""

import pytest

from nodeward_controller.model.nodes.identity import UNIDENTIFIED, MachineIdentity
from nodeward_controller.store.changes import load

KNOWN = MachineIdentity(system_uuid="board", machine_id="install")


@pytest.mark.parametrize(
    ("seen", "is_another"),
    [
        pytest.param(MachineIdentity("instance", "board", "reinstalled"), False, id="reinstalled"),
        pytest.param(MachineIdentity("instance", "new board", "install"), True, id="a clone of its disk"),
        pytest.param(MachineIdentity(machine_id="other"), True, id="only a machine id to go by"),
        pytest.param(MachineIdentity(provider_id="instance"), False, id="nothing to compare"),
        pytest.param(UNIDENTIFIED, False, id="nothing known"),
    ],
)
def test_the_most_lasting_identifier_that_both_have_decides(seen, is_another):
    assert (seen.is_another_than(KNOWN), KNOWN.is_another_than(seen)) == (is_another, is_another)


def test_an_update_keeps_what_it_does_not_mention():
    updated = KNOWN.updated(MachineIdentity(provider_id="instance", machine_id="reinstalled"))
    assert updated == MachineIdentity("instance", "board", "reinstalled")


@pytest.mark.parametrize(
    ("stored", "identity"), [("{}", UNIDENTIFIED), ('{"system_uuid":"board","machine_id":"install"}', KNOWN)]
)
def test_the_first_release_stored_only_the_identifiers_that_it_knew(stored, identity):
    assert load(MachineIdentity, stored) == identity
