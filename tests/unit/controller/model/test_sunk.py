"""SUNK's versions, the advice on its modes, its config, and what its conditions mean."""

import asyncio
import json

import pytest
from pydantic import ValidationError
from typer.testing import CliRunner

from nodeward.commands.sunk import app
from nodeward.terminal.exits import Exit
from nodeward_controller.model.clusters.sunk_advice import advise
from nodeward_controller.schedulers.kubernetes.api import ApiError
from nodeward_controller.schedulers.kubernetes.config import SunkConfig
from nodeward_controller.schedulers.kubernetes.sunk import SunkResource, parse

STANDARD = ["custom-images", "ldap", "plugin-files", "node-affinity", "own-pipeline"]
SELF_SERVICE = ["managed-control-plane", "guided-start", "cloud-console", "single-resource"]
NEITHER = "slurm-config rest-api prolog-epilog s6 pyxis-enroot docker privileged pod-scheduler straggler-detection"


def subjects(sentences):
    return [sentence.partition(":")[0] for sentence in sentences]


@pytest.mark.parametrize("need", STANDARD)
def test_a_need_that_requires_standard_outweighs_all_others_even_if_it_comes_later(need):
    for advice in (advise([*SELF_SERVICE, need]), advise(SELF_SERVICE, later=[need])):
        assert (advice.mode, subjects(advice.reasons), subjects(advice.conflicts)) == ("standard", [need], SELF_SERVICE)


def test_self_service_is_the_default_and_some_needs_decide_nothing():
    assert advise().mode == "self-service"
    assert advise(NEITHER.split(), NEITHER.split()) == advise()
    assert advise(["LDAP", *NEITHER.split()], ["ldap"]) == advise(["ldap"])
    advice = advise(SELF_SERVICE)
    assert (advice.mode, subjects(advice.reasons), advice.conflicts) == ("self-service", SELF_SERVICE, ())


def test_versions_compare_as_numbers_and_only_coreweave_has_self_service():
    assert {advise(version=each).mode for each in ("7.10", "v7.99.9", "0")} == {"standard"}
    assert {advise(version=each).mode for each in ("8", "8.0", "v8.0.0-rc.1", "10.0")} == {"self-service"}
    assert advise(outside_coreweave=True).reasons == ("Self-Service runs only on CoreWeave",)


def test_the_command_prints_json_and_names_bad_input():
    def run(*arguments):
        return CliRunner().invoke(app, arguments)

    advice = json.loads(run("--need", "cloud-console", "--sunk-version", "7.3", "--json").stdout)
    assert advice == {
        "mode": "standard",
        "reasons": ["Self-Service needs SUNK 8.0 or later, not 7.3"],
        "conflicts": ["cloud-console: only Self-Service has management from the Cloud Console"],
    }
    for arguments, complaint in [
        (("--need", "ldpa"), "did you mean ldap?"),
        (("--later", "xyzzy"), "the needs are custom-images, ldap"),
        (("--sunk-version", "latest"), "'latest' is not a SUNK version"),
    ]:
        stop = run(*arguments).exception
        assert stop.code == Exit.BAD_INPUT
        assert complaint in str(stop)


@pytest.mark.parametrize(
    ("table", "complaint"),
    [
        ({"mode": "self-service", "version": "7.10"}, "needs SUNK 8.0 or later, not 7.10"),
        ({"mode": "self-service", "outside_coreweave": True}, "only on CoreWeave"),
        ({"version": 8.1}, "must be in quotes"),
        ({"version": "new"}, "not a SUNK version"),
        ({"namespace": "a/b"}, "should match pattern"),
    ],
)
def test_an_impossible_config_is_refused(table, complaint):
    with pytest.raises(ValidationError, match=complaint):
        SunkConfig(**table)


@pytest.mark.parametrize(
    ("conditions", "in_progress", "trouble"),
    [
        ([], "has not reported whether it is ready", None),
        ([("Ready", "True", "Ready", 2)], None, None),
        ([("Ready", "True", "Ready", 1)], "has not yet taken up its latest change", None),
        ([("Ready", "False", "Novel", 2)], None, "is in trouble: Ready=False (Novel)"),
        (
            [("Ready", "False", "InProgress", 2), ("ValidationSucceeded", "False", "Invalid", 2)],
            "is in progress: Ready=False (InProgress)",
            "is in trouble: ValidationSucceeded=False (Invalid)",
        ),
    ],
)
def test_conditions_become_sentences(conditions, in_progress, trouble):
    keys = ("type", "status", "reason", "observedGeneration")
    status = {"conditions": [dict(zip(keys, condition, strict=True)) for condition in conditions]}
    cluster = parse({"metadata": {"namespace": "n", "name": "s", "generation": 2}, "status": status})
    expected = [sentence and f"SunkCluster n/s {sentence}" for sentence in (in_progress, trouble)]
    assert [cluster.in_progress, cluster.trouble] == expected


@pytest.mark.looptime
@pytest.mark.parametrize(("defined", "empty_lists", "failures"), [(False, 5, 0), (True, 0, 5)])
async def test_a_cluster_without_sunk_or_without_the_right_is_asked_once_a_minute(defined, empty_lists, failures):
    group = {"name": "sunk.coreweave.com", "versions": [{"version": "v1alpha1"}]}

    class Api:
        async def get(self, path, params=None):
            if path == "/apis":
                return {"groups": [group] if defined else []}
            if path.endswith("/v1alpha1"):
                return {"resources": [{"name": "sunkclusters"}]}
            raise ApiError(403, {})

    seen, problems = [], []
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(SunkResource(Api(), SunkConfig()).observe(seen.append, problems.append), 290)
    assert (seen, len(problems)) == ([[]] * empty_lists, failures)
