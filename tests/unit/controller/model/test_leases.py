from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodeward_controller.model.server.leases import (
    EVICT_AFTER,
    Lease,
    Member,
    Membership,
    PeerMonitor,
    charge_to_ask,
    to_give_up,
    to_take,
)
from tests.rigs.fuzzing import fuzz

CHARGES = "abcdefg"


def overdue_at(looks):
    """Each look is a time, and the beat that it finds."""
    peers = PeerMonitor()
    for time, beat in looks:
        peers.see({"x": Member("x", "", frozenset(), beat)}, time)
        if peers.overdue():
            return time
    return None


def test_a_controller_is_overdue_only_after_a_silence_that_we_watched_whole():
    assert overdue_at((time, min(time, 3)) for time in range(30)) == 3 + EVICT_AFTER
    assert overdue_at((time, time // 6) for time in range(30)) is None
    assert overdue_at((time, 0) for time in (0, 1, *range(100, 130))) == 100 + EVICT_AFTER


@pytest.mark.parametrize(
    ("cluster", "provider", "charge"),
    [
        ("ours", "lab", "cluster ours"),
        ("theirs", None, "cluster theirs"),
        ("grown", None, "provider lab"),
        ("made", "lab", "provider lab"),
        ("made", "unheard-of", None),
        ("unheard-of", None, None),
    ],
)
def test_a_request_goes_to_a_clusters_leader_whichever_config_has_that_cluster(cluster, provider, charge):
    me = Member("me", "", frozenset({"cluster ours"}), adopted={"ours": None})
    other = Member("other", "", frozenset({"cluster theirs", "provider lab"}), adopted={"theirs": None, "grown": "lab"})
    assert charge_to_ask(me, Membership({"other": other, "me": me}), cluster, provider) == charge


def test_a_providers_clusters_go_to_the_controller_whose_config_has_them():
    lacking = Member("a", "", frozenset({"provider lab"}))
    having = replace(lacking, id="b", adopted={"west": "lab"})
    vacant = Membership({"a": lacking, "b": having})
    assert (to_take(lacking, vacant, []), to_take(having, vacant, [])) == ([], ["provider lab"])
    misled, led = (replace(vacant, leases={"provider lab": Lease(holder)}) for holder in "ab")
    assert to_give_up(["provider lab"], misled, settled=["a"]) is None
    assert to_give_up(["provider lab"], misled, settled=["a", "b"]) == "provider lab"
    assert to_give_up(["provider lab"], led, settled=["a", "b"]) is None


@fuzz(100)
@given(
    configs=st.lists(st.frozensets(st.sampled_from(CHARGES), min_size=1), min_size=1, max_size=4),
    alike=st.booleans(),
)
def test_as_controllers_join_each_charge_gets_one_leader_and_the_sharing_comes_to_rest(configs, alike):
    roll = Membership()

    def held(member):
        return [charge for charge, lease in roll.leases.items() if lease.holder == member.id]

    for number, config in enumerate(configs):
        newcomer = Member(str(number), "", configs[0] if alike else config)
        roll = replace(roll, members={**roll.members, newcomer.id: newcomer})
        for _ in range(4 * len(CHARGES)):
            taken = [(charge, each) for each in roll.members.values() for charge in to_take(each, roll, held(each))]
            assert len(taken) == len(dict(taken))
            spare = {to_give_up(held(each), roll, roll.members) for each in roll.members.values()} - {None}
            changes = {charge: Lease(each.id) for charge, each in taken} | dict.fromkeys(spare, Lease())
            roll = replace(roll, leases={**roll.leases, **changes})
        assert not changes
        assert all(charge in roll.leader(charge).charges for each in roll.members.values() for charge in each.charges)
    loads = Counter(lease.holder for lease in roll.leases.values())
    assert not alike or max(loads.values()) - min(loads[name] for name in roll.members) <= 1
