"""A repair on real Slurm, through ipmitool and a simulated BMC."""

from tests.rigs.bmc import PASSWORD, IpmiSim
from tests.rigs.fleet import Fleet, system_uuid
from tests.rigs.waiting import eventually


def test_a_repair_power_cycles_only_the_node_whose_bmc_it_is(slurm, broker, start_controller, tmp_path):
    with IpmiSim(tmp_path, system_uuid("n1").bytes_le) as bmc, Fleet(broker.url, ["n3", "n2", "n1"]) as fleet:
        controller = start_controller(power=bmc.table, automation={"mode": "repair", "probation": 0})
        eventually(lambda: all(controller.node(name)["agent"]["state"] == "reporting" for name in fleet.names))

        refused = controller.wait_for(controller.order("repair", "n2", rung="power-cycle"), "failed")
        assert "it is not this node's" in refused["message"]
        assert bmc.changes() == []

        repair = controller.order("repair", "n1", rung="power-cycle")
        eventually(lambda: bmc.changes() == ["off", "on"], 60)
        fleet.reboot("n1")
        controller.wait_for(repair)
        assert bmc.changes() == ["off", "on"]

        (found,) = (each for each in controller.get("doctor")["items"] if each["area"] == "power")
        assert "is that of n1, which is on" in found["message"]
        assert "power-cycle n1" in str(controller.events("write.requested"))
        assert PASSWORD not in str([controller.events(), controller.events("write.started"), controller.output()])
