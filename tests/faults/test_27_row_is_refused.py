"""The database refuses one row for good. Every other write goes on, and whoever asked for that one is told."""

from tests.rigs.postgres import Postgres
from tests.rigs.site import Site, apply_rbac, cluster_table, set_unschedulable
from tests.rigs.waiting import eventually


def test_a_refused_row_stops_no_cordon_and_a_refused_hold_is_not_accepted(kubernetes, broker, tmp_path):
    apply_rbac(kubernetes)
    tables = cluster_table(kubernetes={"kubeconfig": kubernetes.nodeward_kubeconfig})
    with Postgres() as postgres, Site(tmp_path, broker.url, tables, postgres=(url := postgres.new_database())) as site:
        site.wait_until_ready()
        # The product keeps out the text that PostgreSQL would refuse, so the test makes it refuse ordinary text.
        postgres.sql("ALTER TABLE events ADD CONSTRAINT no_n3 CHECK (node <> 'n3') NOT VALID", url)
        set_unschedulable(kubernetes, "n3", True)
        eventually(lambda: "no_n3" in site.output())

        site.do("cordon", "n1")
        assert kubernetes.cordoned("n1")
        assert site.request("GET", "/readyz")[0] == 200

        status, problem = site.request("POST", "clusters/prod/nodes/n3/cordon")
        assert (status, "no_n3" in problem["detail"]) == (503, True), problem
        site.do("cordon", "n2")

        site.stop()
        site.start().wait_until_ready()
        assert [site.holds(node) for node in ("n1", "n2", "n3")] == [["manual"], ["manual"], []]
        assert [event["node"] for event in site.events("write.cordoned")] == ["n1", "n2"]
