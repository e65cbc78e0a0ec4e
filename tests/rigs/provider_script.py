"""`python provider_script.py FOLDER VERB`: an exec provider whose machines, calls and faults are kept in FOLDER."""

import contextlib
import fcntl
import json
import socket
import sys
import time
from collections.abc import Iterator
from pathlib import Path

_LONGEST_HANG = 300


class Site:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.socket = f"\0nodeward-provider-{folder.stat().st_ino}"

    @contextlib.contextmanager
    def state(self) -> Iterator[dict]:
        """To read or to edit. It is replaced whole, since the script may be killed at any point."""
        file, draft = self.folder / "state.json", self.folder / "state.new"
        with (self.folder / "lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            empty = {"machines": [], "calls": [], "faults": [], "late": [], "made": 0, "powered": False}
            state = json.loads(file.read_text()) if file.exists() else empty
            yield state
            draft.write_text(json.dumps(state))
            draft.replace(file)

    def serve(self, verb: str, request: dict) -> dict:
        with self.state() as state:
            ids = {machine["id"]: machine["node"] for machine in state["machines"]}
            call = {"verb": verb, "node": ids.get(request.get("id")), **request}
            state["calls"].append(call)
            fault = next((fault for fault in state["faults"] if _applies(fault, call)), None)
            if fault:
                fault["struck"].append(call)
                if fault["kind"] == "late":
                    state["late"].append(call)
        if not fault:
            return self.work(call)
        reply = self.work(call) if fault["after"] else None
        if fault["kind"] != "hang":
            sys.exit(fault["message"])
        self._hang(fault["number"], call)
        return self.work(call) if reply is None else reply

    def work(self, call: dict) -> dict:
        with self.state() as state:
            machines = [machine for machine in state["machines"] if machine["cluster"] == call["cluster"]]
        if call["verb"] == "list":
            return {"machines": [{key: machine[key] for key in ("id", "node", "pool")} for machine in machines]}
        if call["verb"] == "create":
            machine = self.record(call["cluster"], call["pool"], call["node"], call["instance_type"])
            self._power("on", machine)
            return {"id": machine["id"]}
        for machine in machines:
            if machine["id"] == call["id"] and call["verb"] == "reboot":
                self._power("off", machine)
                self._power("on", machine)
            elif machine["id"] == call["id"]:
                self.remove(machine)
        return {}

    def record(self, cluster: str, pool: str, node: str, instance_type: str) -> dict:
        with self.state() as state:
            for machine in state["machines"]:
                if (machine["cluster"], machine["node"]) == (cluster, node):
                    return machine
            state["made"] += 1
            machine = {"cluster": cluster, "pool": pool, "node": node, "instance_type": instance_type}
            state["machines"].append(machine | {"id": f"m-{state['made']}"})
            return state["machines"][-1]

    def remove(self, machine: dict) -> None:
        self._power("off", machine)
        with self.state() as state:
            state["machines"] = [other for other in state["machines"] if other != machine]

    def _hang(self, number: int, call: dict) -> None:
        with self.state() as state:
            state["faults"][number]["hung"].append(call)
        deadline = time.monotonic() + _LONGEST_HANG
        while time.monotonic() < deadline:
            with self.state() as state:
                if state["faults"][number]["released"]:
                    return
            time.sleep(0.05)
        sys.exit("never released")

    def _power(self, switch: str, machine: dict) -> None:
        """The test's process runs what is on a machine: whatever this script started would end with it."""
        with self.state() as state:
            if not state["powered"]:
                return
        with socket.socket(socket.AF_UNIX) as rig:
            rig.connect(self.socket)
            rig.sendall(f"{json.dumps([switch, machine])}\n".encode())
            if (answer := rig.makefile().read()) != "done":
                raise RuntimeError(f"cannot switch {machine['node']} {switch}: {answer}")


def _applies(fault: dict, call: dict) -> bool:
    spent = fault["released"] or len(fault["struck"]) == fault["times"]
    return not spent and fault["verb"] == call["verb"] and fault["node"] in (None, call["node"])


if __name__ == "__main__":
    print(json.dumps(Site(Path(sys.argv[1])).serve(sys.argv[2], json.load(sys.stdin))))
