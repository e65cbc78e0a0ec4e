"""Redfish and IPMI, against simulated BMCs on loopback."""

import asyncio
import contextlib
from uuid import UUID

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from nodeward_controller.providers.base import ProviderError
from nodeward_controller.providers.bmc import redfish
from nodeward_controller.providers.bmc.base import BmcMisconfigured
from nodeward_controller.providers.bmc.config import PowerConfig
from nodeward_controller.providers.bmc.ipmi import Ipmi
from nodeward_controller.providers.bmc.redfish import Redfish
from tests.rigs.bmc import PASSWORD, IpmiSim, Sushy
from tests.rigs.fleet import system_uuid
from tests.rigs.processes import descendants
from tests.rigs.waiting import eventually_async

BOARD, N1, N2, STRANGER = map(system_uuid, ("board", "n1", "n2", "stranger"))


def connect(table, **changes):
    config = PowerConfig.model_validate(table | changes)
    return (Redfish if config.kind == "redfish" else Ipmi)(config, config.address_of("n1"))


@pytest.fixture(scope="module")
def sushy(tmp_path_factory):
    with Sushy(tmp_path_factory.mktemp("sushy"), {BOARD: "On", N1: "On", N2: "Off"}) as server:
        yield server


@pytest.fixture
def wrong_password(tmp_path):
    (tmp_path / "wrong").write_text("not-the-password")
    return tmp_path / "wrong"


@pytest.mark.parametrize(("machine", "resets"), [(N1, 2), (N2, 1)], ids=["on", "off"])
async def test_redfish_leaves_the_right_system_on_and_touches_no_other(sushy, machine, resets):
    bmc, earlier = connect(sushy.table), len(sushy.resets())
    await bmc.cycle(machine)
    await eventually_async(lambda: bmc.is_on(machine))
    assert sushy.resets()[earlier:] == [str(machine)] * resets


async def test_redfish_cuts_no_power_unless_machine_password_and_certificate_are_right(sushy, wrong_password):
    earlier = sushy.resets()
    with pytest.raises(BmcMisconfigured, match=f"has the system UUID {STRANGER}, and the BMC shows .*{N1}"):
        await connect(sushy.table).cycle(STRANGER)
    with pytest.raises(BmcMisconfigured, match="refuses the user or the password"):
        await connect(sushy.table, password_file=wrong_password).cycle(N1)
    with pytest.raises(BmcMisconfigured, match="certificate is not trusted"):
        await connect(sushy.table, ca_file=None).cycle(N1)
    assert sushy.resets() == earlier
    assert await connect(sushy.table, ca_file=None, insecure_skip_tls_verify=True).is_on(BOARD)


@contextlib.asynccontextmanager
async def scripted(tmp_path, *, types, failures=(), target="/reset"):
    """What sushy-tools cannot do: PowerCycle, and failing. Yields the BMC and the resets that it has carried out."""
    done, failures = [], list(failures)

    async def systems(_request):
        return web.json_response({"Members": [{"@odata.id": "/system"}]})

    async def system(_request):
        actions = {"#ComputerSystem.Reset": {"target": target, "ResetType@Redfish.AllowableValues": types}}
        power = "Off" if done == ["ForceOff"] else "On"
        uuid = str(UUID(bytes=N1.bytes_le)).upper()
        return web.json_response({"@odata.id": "/system", "UUID": uuid, "PowerState": power, "Actions": actions})

    async def reset(request):
        if failures and (status := failures.pop(0)):
            echo = {"error": {"message": f"busy; you sent {PASSWORD} as {request.headers['Authorization']}"}}
            return web.json_response(echo, status=status, headers={"Location": "/reset"})
        done.append((await request.json())["ResetType"])
        return web.Response(status=204)

    app = web.Application()
    app.add_routes([web.get("/redfish/v1/Systems", systems), web.get("/system", system), web.post("/reset", reset)])
    (tmp_path / "password").write_text(PASSWORD)
    async with TestServer(app, host="127.0.0.1") as server:
        table = {"kind": "redfish", "username": "me", "password_file": tmp_path / "password"}
        yield connect(table, address=f"http://127.0.0.1:{server.port}"), done


@pytest.mark.parametrize(
    ("types", "failures", "expected"),
    [
        (["On", "ForceOff", "ForceRestart", "PowerCycle"], [], ["PowerCycle"]),
        (["ForceOn", "ForceOff"], [], ["ForceOff", "ForceOn"]),
        ([], [None, 409, 503], ["ForceOff", "On"]),
    ],
)
async def test_redfish_uses_what_is_offered_and_insists_on_turning_on(tmp_path, monkeypatch, types, failures, expected):
    monkeypatch.setattr(redfish, "_LOOK_EVERY", 0.01)
    async with scripted(tmp_path, types=types, failures=failures) as (bmc, done):
        await bmc.cycle(N1)
    assert done == expected


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ({"failures": [500]}, r"answered 500 to POST /reset: busy; you sent \*\*\* as Basic \*\*\*$"),
        ({"failures": [307]}, "answered 307"),
        ({"target": "http://127.0.0.1:1/reset"}, "links to another server"),
    ],
)
async def test_redfish_keeps_the_password_from_errors_redirects_and_links(tmp_path, script, cause):
    async with scripted(tmp_path, types=["PowerCycle"], **script) as (bmc, done):
        with pytest.raises(ProviderError, match=cause):
            await bmc.cycle(N1)
    assert done == []


async def test_ipmi_cycles_a_machine_that_is_on_and_turns_on_one_that_is_off(tmp_path):
    with IpmiSim(tmp_path, N1.bytes_le) as simulator:
        await connect(simulator.table).cycle(N1)

        async def is_back():
            return simulator.changes() == ["off", "on"]

        await eventually_async(is_back)
        simulator.set_power(on=False)
        await connect(simulator.table).cycle(N1)
        assert simulator.changes() == ["on"]


async def test_ipmi_cuts_no_power_unless_machine_and_login_are_right(tmp_path, wrong_password):
    with IpmiSim(tmp_path, N1.bytes_le) as simulator:
        with pytest.raises(BmcMisconfigured, match="it is not this node's"):
            await connect(simulator.table).cycle(N2)
        for mistake in ({"password_file": wrong_password}, {"username": "nobody"}):
            with pytest.raises(BmcMisconfigured, match="refuses the user or the password"):
                await connect(simulator.table, **mistake).cycle(N1)
        assert simulator.changes() == []


async def test_the_process_list_does_not_show_an_ipmi_password(tmp_path):
    def with_ipmitool():
        """A program has its name a moment before its arguments and its environment show."""
        shown = descendants("name", "cmdline", "environ")
        is_there = any(each["name"] == "ipmitool" and each["cmdline"] and each["environ"] for each in shown)
        return shown if is_there else None

    with IpmiSim(tmp_path, N1.bytes_le) as simulator:
        simulator.freeze()
        asking = asyncio.create_task(connect(simulator.table).is_on(N1))
        shown = await eventually_async(with_ipmitool)
        simulator.thaw()
        assert await asking
    assert any(each["name"] == "ipmitool" and "lanplus" in each["cmdline"] for each in shown)
    assert PASSWORD not in str(shown)
