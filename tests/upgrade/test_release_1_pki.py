"""A pki folder that the release's own code makes, here and now, since no key belongs in the repository."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.rigs import REPOSITORY
from tests.rigs.agents import agent_daemon, write_config
from tests.rigs.enrollment import SigningSite, refusal
from tests.rigs.pki import Pki, use_credentials
from tests.rigs.site import cluster_table
from tests.rigs.tools import need
from tests.rigs.waiting import eventually

RELEASE = "469f9ac"


class ReleasedPki(Pki):
    def __init__(self, folder: Path) -> None:
        self.path = folder / "pki"
        git = [need("git"), "-C", REPOSITORY, "archive", RELEASE, "cli", "common"]
        if (archive := subprocess.run(git, capture_output=True)).returncode:
            pytest.skip(f"this checkout lacks the commit {RELEASE}; fetch the whole history")
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        env = os.environ | {"PYTHONPATH": f"{folder}/cli:{folder}/common"}
        for arguments in (
            "init --broker=127.0.0.1 --api=127.0.0.1",
            "issue n1,n3 --cluster=prod",
            "revoke n3 --cluster=prod",
        ):
            command = [sys.executable, "-m", "nodeward", "pki", *arguments.split()]
            subprocess.run(command, cwd=folder, env=env, check=True, capture_output=True)


def test_its_certificates_keep_working_and_its_ca_enrols_further_nodes(slurm, tmp_path):
    pki = ReleasedPki(tmp_path)
    assert "pattern" not in (pki.path / "broker/acl").read_text(), "it must be the release that wrote this"
    before = {path: path.read_bytes() for path in pki.path.rglob("*") if path.suffix in (".key", ".crt", ".pem")}
    tables = cluster_table(slurm=slurm.access("commands"))
    with pki.mosquitto() as broker:
        config = write_config(tmp_path, broker=broker, top='cluster = "prod"\nheartbeat = 1')
        use_credentials(config, pki.node("n1"))
        site = SigningSite(tmp_path / "site", pki, broker, tables, env={"PATH": slurm.search_path})
        with site, agent_daemon(config):
            site.agent_is("n1", "reporting")
            assert refusal(site.enroll("n3")) == (403, "revoked")

            pki.run("init")
            broker.send(signal.SIGHUP)
            eventually(lambda: "Reloading config" in broker.output())
            with site.agent(tmp_path / "n2", "n2"):
                site.agent_is("n2", "reporting")
            site.do("clear", "n1")
            assert site.complaints() == []
    assert {path: path.read_bytes() for path in before} == before
