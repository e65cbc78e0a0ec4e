"""Fault 22: a full disk gives 503 and no write."""

from tests.rigs.processes import listening
from tests.rigs.site import Site, cluster_table
from tests.rigs.waiting import eventually


def test_with_a_full_disk_a_change_gets_503_and_nothing_is_written(
    request, sandbox, slurm, slurm_commands, broker, launch, tmp_path
):
    disk = tmp_path / "disk"
    disk.mkdir()
    sandbox.run("mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", disk)
    request.addfinalizer(lambda: sandbox.run("umount", "--lazy", disk))
    site = Site(tmp_path, broker.url)
    site.database = disk / "state.db"
    site.configure(cluster_table(slurm={"conf": slurm.conf, "poll_interval": "300ms"}))
    launch("controller", site.command, slurm_commands.env, ready=lambda: listening(site.port))  # where the disk shows
    site.wait_until_ready()
    site.do("cordon", "n1")

    assert "No space left" in sandbox.run("dd", "if=/dev/zero", f"of={disk}/filler", "bs=4k", check=False).stderr
    for node, verb in (("n2", "drain"), ("n1", "uncordon")):
        status, problem = site.request("POST", f"clusters/prod/nodes/{node}/{verb}", user="alice")
        assert (status, "disk is full" in problem["detail"]) == (503, True), problem
    assert [site.request("GET", path)[0] for path in ("/healthz", "/readyz")] == [200, 503]
    assert (site.holds("n1"), site.holds("n2")) == (["manual"], [])

    sandbox.run("rm", disk / "filler")
    eventually(lambda: site.request("GET", "/readyz")[0] == 200)
    site.do("cordon", "n3")
    slurm_commands.wait_for_calls()
    assert slurm_commands.updates() == [("n1", "DRAIN"), ("n3", "DRAIN")]
