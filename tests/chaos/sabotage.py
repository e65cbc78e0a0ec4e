"""`sabotage.py GUARD,... run --config FILE`: a controller with guards broken, to show that the judge notices."""

import sys

from nodeward_controller.__main__ import main
from nodeward_controller.model import gate
from nodeward_controller.model.intent import NodeIntent
from nodeward_controller.schedulers.kubernetes.api import Api
from nodeward_controller.schedulers.kubernetes.nodes import KubeNode
from nodeward_controller.schedulers.slurm import states


def release_every_hold() -> None:
    release = NodeIntent.release

    def release_all(intent, _name, actor):
        for hold in intent.holds:
            intent = release(intent, hold.name, actor)
        return intent

    NodeIntent.release = release_all


def take_every_cordon_for_ours() -> None:
    KubeNode.cordoned_by_others = False
    states.is_theirs = lambda _node: False


def evict_by_name_alone() -> None:
    post = Api.post
    Api.post = lambda api, path, body: post(api, path, {key: body[key] for key in body.keys() - {"deleteOptions"}})


def see_no_claims() -> None:
    gate.claims_on = lambda _node, _intent: []


GUARDS = {
    "claims": see_no_claims,
    "holds": release_every_hold,
    "outside": take_every_cordon_for_ours,
    "uid": evict_by_name_alone,
}

if __name__ == "__main__":
    for guard in sys.argv.pop(1).split(","):
        GUARDS[guard]()
    sys.exit(main())
