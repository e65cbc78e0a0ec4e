"""Simulated BMCs on loopback: sushy-tools for Redfish, and OpenIPMI's ipmi_sim for IPMI."""

import subprocess
from pathlib import Path
from uuid import UUID

import bcrypt

from tests.rigs.processes import Daemon, free_port, listening
from tests.rigs.tools import need

USER, PASSWORD = "nodeward", "Quiet-0tter-bmc"


def _login(folder: Path) -> dict:
    (folder / "bmc.password").write_text(PASSWORD + "\n")
    return {"username": USER, "password_file": str(folder / "bmc.password")}


class Sushy(Daemon):
    """With TLS and a password. `table` is a `power` table for it."""

    def __init__(self, folder: Path, power_of_each: dict[UUID, str]) -> None:
        port, key, certificate = free_port(), folder / "bmc.key", folder / "bmc.crt"
        options = "req -x509 -nodes -days 2 -newkey ed25519 -subj /CN=bmc -addext subjectAltName=IP:127.0.0.1"
        files = ["-keyout", key, "-out", certificate]
        subprocess.run([need("openssl"), *options.split(), *files], check=True, capture_output=True)
        (folder / "users").write_text(f"{USER}:{bcrypt.hashpw(PASSWORD.encode(), bcrypt.gensalt(4)).decode()}\n")
        systems = [{"uuid": str(it), "name": it.hex, "power_state": on, "nics": []} for it, on in power_of_each.items()]
        settings = {"FAKE_SYSTEMS": systems, "AUTH_FILE": str(folder / "users"), "STATE_DIR": str(folder / "state")}
        lines = [f"SUSHY_EMULATOR_{name} = {value!r}\n" for name, value in settings.items()]
        # A change of power takes it from 1 to 11 s at random. With this seed, the first few are short.
        (folder / "sushy.conf").write_text("".join(lines) + "import random\nrandom.seed(3587)\n")
        command = [need("sushy-emulator"), "--fake", "--config", folder / "sushy.conf", "--interface", "127.0.0.1"]
        command += ["--port", port, "--ssl-certificate", certificate, "--ssl-key", key]
        super().__init__(command, folder / "sushy.log", {"TMPDIR": str(folder)}, ready=lambda: listening(port))
        self.table = {"kind": "redfish", "address": f"https://127.0.0.1:{port}", "ca_file": str(certificate)}
        self.table |= _login(folder)

    def resets(self) -> list[str]:
        """The system of each."""
        return [line.split("/Systems/")[1][:36] for line in self.output().splitlines() if "POST /redfish" in line]


class IpmiSim(Daemon):
    """Its user is only an operator. `table` is a `power` table for it."""

    def __init__(self, folder: Path, guid: bytes) -> None:
        self._port = free_port()
        self._power, chassis = folder / "power", folder / "chassis"
        self.set_power(on=True)
        chassis.write_text(
            f'#!/bin/sh\nif [ "$1" = get ]; then echo "power:$(tail -n 1 {self._power})"\n'
            f'elif [ "$2" = power ]; then echo "$3" >>{self._power}; fi\n'
        )
        chassis.chmod(0o755)
        (folder / "lan.conf").write_text(
            f'name "bmc"\nset_working_mc 0x20\nstartlan 1\naddr 127.0.0.1 {self._port}\npriv_limit admin\n'
            f"allowed_auths_operator md5\nguid {guid.hex()}\nendlan\n"
            f'chassis_control "{chassis}"\nuser 2 true "{USER}" "{PASSWORD}" operator 10 md5\n'
        )
        (folder / "bmc.emu").write_text(
            "mc_setbmc 0x20\nmc_add 0x20 0 no-device-sdrs 0x23 9 8 0x9f 0x1291 0xf02\nmc_enable 0x20\n"
        )
        command = [need("ipmi_sim"), "-n", "-c", folder / "lan.conf", "-f", folder / "bmc.emu", "-s", folder]
        super().__init__(command, folder / "ipmi_sim.log", ready=self._is_bound)
        need("ipmitool")
        self.table = {"kind": "ipmi", "address": f"127.0.0.1:{self._port}", "cipher_suite": 3} | _login(folder)

    def _is_bound(self) -> bool:
        return f"0100007F:{self._port:04X} " in Path(f"/proc/{self.pid}/net/udp").read_text()

    def set_power(self, *, on: bool) -> None:
        self._power.write_text(f"{on:d}\n")

    def changes(self) -> list[str]:
        """Since `set_power`."""
        return ["on" if line == "1" else "off" for line in self._power.read_text().split()[1:]]
