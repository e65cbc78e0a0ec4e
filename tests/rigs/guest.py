"""Debian's own kernel under QEMU's software emulation, for what must never be done to the machine that runs the tests.

The guest has no network. It sees this machine's files read-only, and its folder writable, at the same paths.
"""

import contextlib
import os
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from tests.rigs.processes import Daemon
from tests.rigs.tools import TOOLS, missing, need, need_root

PATIENCE = 400
"""Seconds for any one step. Emulated, on a busy machine, the agent can take minutes to start."""

_HOME = TOOLS / "guest"


class Guest:
    def __init__(self, folder: Path) -> None:
        need_root()
        if not (_HOME / "initramfs").exists() or _HOME.stat().st_uid != os.geteuid():
            missing("a kernel for the guest", "run `sudo make servers`")
        self.folder = folder
        (kernel,) = _HOME.glob("kernel/boot/vmlinuz-*")
        # With page table isolation, the debugger would not always see the kernel's memory.
        command_line = f"console=ttyS0 quiet mitigations=off no_timer_check WORK={folder} KERNEL={_HOME}/kernel"
        command = [
            *(need("qemu-system-x86_64"), "-accel", "tcg", "-machine", "q35", "-m", "1024"),
            *("-nodefaults", "-display", "none", "-nic", "none"),
            *("-kernel", kernel, "-initrd", _HOME / "initramfs", "-append", command_line),
            *("-virtfs", "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap"),
            *("-virtfs", f"local,path={folder},mount_tag=work,security_model=none"),
            *("-serial", f"file:{folder}/console", "-serial", f"unix:{folder}/shell"),
            *("-gdb", f"unix:{folder}/gdb,server=on,wait=off"),
        ]
        self._qemu = Daemon(command, folder / "qemu.log")

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack, socket.socket(socket.AF_UNIX) as server:
            server.bind(str(self.folder / "shell"))
            server.listen()
            server.settimeout(PATIENCE)
            stack.enter_context(self._qemu)
            connection = stack.enter_context(server.accept()[0])
            connection.settimeout(PATIENCE)
            self._shell = stack.enter_context(connection.makefile("rw", encoding="utf-8"))
            assert self._answer() == "booted"
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def run(self, script: str) -> str:
        """Run one line of shell as root in the guest's folder, and return its output. It must succeed."""
        self.begin(script)
        return self.finish()

    def begin(self, script: str) -> None:
        print(script, file=self._shell, flush=True)

    def finish(self) -> str:
        status, output = self._answer(), (self.folder / "output").read_text(errors="replace")
        assert status == "0", f"exit status {status}: {output}"
        return output

    def reboot(self) -> None:
        self.begin("echo b >/proc/sysrq-trigger")
        assert self._answer() == "booted"

    def console(self) -> str:
        return (self.folder / "console").read_text(errors="replace")

    @contextlib.contextmanager
    def broken_function(self, name: str, code: bytes) -> Iterator[None]:
        """A function of the guest's kernel starts with other machine code meanwhile, as Debian's has no test faults."""
        address = self.run(f"grep -m1 ' {name}$' /proc/kallsyms").split()[0]
        place = f"{address},{len(code):x}"
        original, written = self._debug(f"m{place}", f"M{place}:{code.hex()}")
        assert written == "OK"
        try:
            yield
        finally:
            self._debug(f"M{place}:{original}")

    def _debug(self, *requests: str) -> list[str]:
        """GDB's remote protocol. The guest stands still from the connection until the request `D`."""
        with socket.socket(socket.AF_UNIX) as debugger:
            debugger.settimeout(PATIENCE)
            debugger.connect(str(self.folder / "gdb"))

            def reply() -> str:
                packet = b""
                while packet[-3:-2] != b"#":
                    byte = debugger.recv(1)
                    assert byte, "QEMU has ended"
                    packet += byte
                debugger.sendall(b"+")
                return packet.decode().partition("$")[2][:-3]

            reply()  # that it has stopped
            replies = []
            for request in (*requests, "D"):
                debugger.sendall(f"${request}#{sum(request.encode()) % 256:02x}".encode())
                replies.append(reply())
        return replies[:-1]

    def _answer(self) -> str:
        with contextlib.suppress(TimeoutError):
            if answer := self._shell.readline().strip():
                return answer
        raise AssertionError(f"the guest does not answer:\n{self._qemu.output()}\n{self.console()[-3000:]}")
