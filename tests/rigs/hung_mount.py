"""A FUSE mount whose server takes requests and never replies, in a mount namespace of its own.

It stands in for a dead NFS server, and is harsher: a process that touches it survives SIGKILL.
"""

import contextlib
import ctypes
import os
import struct
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

from tests.rigs import REPOSITORY
from tests.rigs.processes import Daemon
from tests.rigs.tools import missing, need_root

_INTERRUPT = 36


class HungMount:
    def __init__(self, path: Path) -> None:
        need_root()
        if not Path("/dev/fuse").exists():
            missing("/dev/fuse", "run `sudo modprobe fuse`")
        path.mkdir()
        self.path = path
        command = ["unshare", "--mount", sys.executable, "-u", "-m", "tests.rigs.hung_mount", path]
        environment = {"PYTHONPATH": str(REPOSITORY)}
        self._server = Daemon(command, path.with_suffix(".log"), environment, ready=lambda: self._server.output())

    def __enter__(self) -> Self:
        assert self._server.start().output() == "mounted\n"
        return self

    def __exit__(self, *_: object) -> None:
        self.recover()

    def recover(self) -> None:
        """End the server. Calls that wait for it then return an error, as do all later ones."""
        self._server.kill()

    def requests(self) -> int:
        return self._server.output().count("request")

    @contextlib.contextmanager
    def daemon(self, command: Sequence[str], log: Path) -> Iterator[Daemon]:
        """Run a program where it sees the mount."""
        daemon = Daemon(["nsenter", f"--target={self._server.pid}", "--mount", *command], log).start()
        try:
            yield daemon
        finally:
            self.recover()  # or the program might not die
            daemon.kill()


def _serve(path: str) -> None:
    device = os.open("/dev/fuse", os.O_RDWR)
    options = f"fd={device},rootmode=40000,user_id=0,group_id=0".encode()
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.mount(b"hung", path.encode(), b"fuse.hung", ctypes.c_ulong(0), options) != 0:
        raise OSError(ctypes.get_errno(), "cannot mount")
    (unique,) = struct.unpack_from("Q", os.read(device, 1 << 20), 8)
    greeting = struct.pack("IIIIHHI", 7, 22, 0, 0, 0, 0, 4096)  # protocol 7.22, no features
    os.write(device, struct.pack("IiQ", 16 + len(greeting), 0, unique) + greeting)
    print("mounted")
    while request := os.read(device, 1 << 20):
        if struct.unpack_from("I", request, 4) != (_INTERRUPT,):
            print("request")


if __name__ == "__main__":
    _serve(sys.argv[1])
