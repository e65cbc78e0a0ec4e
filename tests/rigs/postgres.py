"""A real PostgreSQL on a free loopback port."""

import contextlib
import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psutil

from tests.rigs.processes import Daemon, free_port, spawn_tied
from tests.rigs.tools import need

_NOBODY = 65534
_DROP_ROOT = [f"--reuid={_NOBODY}", f"--regid={_NOBODY}", "--clear-groups", "--pdeathsig=KILL"]


class Postgres(Daemon):
    """Its user `nodeward` is no superuser, and has a password."""

    def __init__(self, addresses: str = "127.0.0.1", tls: tuple[Path, Path] | None = None) -> None:
        """`tls` is a certificate and its key."""
        self.port = free_port()
        self._folder = Path(tempfile.mkdtemp(prefix="nodeward-postgres-"))
        self.sockets = self._folder
        self._numbers = itertools.count(1)
        unprivileged = [need("setpriv"), *_DROP_ROOT] if os.geteuid() == 0 else []
        if unprivileged:
            os.chown(self._folder, _NOBODY, _NOBODY)
        data = self._folder / "data"
        setup = [need("initdb"), "--no-sync", "--username=admin", "--encoding=UTF8", "--auth=trust", data]
        subprocess.run([*unprivileged, *setup], check=True, capture_output=True, cwd=self._folder)
        (data / "pg_hba.conf").write_text("local all admin trust\nhost all +nodeward all scram-sha-256\n")
        command = [*unprivileged, need("postgres"), "-D", data, "-p", self.port, "-h", addresses, "-k", self._folder]
        if tls:
            for source, name in zip(tls, ("server.crt", "server.key"), strict=True):
                shutil.copy(source, data / name)
                os.chown(data / name, data.stat().st_uid, -1)
            command.append("--ssl=on")
        super().__init__(command, self._folder / "log", ready=self._answers, spawn=spawn_tied)

    def __enter__(self):
        self.start().sql("CREATE USER nodeward PASSWORD 'hunter2'")
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        shutil.rmtree(self._folder)

    def kill(self) -> None:
        """Each of its children has a process group of its own, and only this signal makes it end them."""
        if self.running:
            self.send(signal.SIGQUIT)
            self.thaw()
            self.wait()

    def freeze(self) -> None:
        super().freeze()
        self._signal_sessions(signal.SIGSTOP)

    def thaw(self) -> None:
        self._signal_sessions(signal.SIGCONT)
        super().thaw()

    def new_database(self, host: str = "127.0.0.1", encoding: str = "") -> str:
        name = f"nodeward{next(self._numbers)}"
        options = f"ENCODING {encoding} LOCALE 'C' TEMPLATE template0" if encoding else ""
        self.sql(f"CREATE DATABASE {name} OWNER nodeward {options}")
        return f"postgresql://nodeward:hunter2@{host}:{self.port}/{name}"

    def sql(self, statement: str, database: str = "postgres") -> str:
        """`database` may be a whole URL."""
        access = ["-h", self._folder, "-p", str(self.port), "-U", "admin", database.rpartition("/")[2]]
        command = [need("psql"), "--no-psqlrc", "-At", "-c", statement, *access]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    def _signal_sessions(self, number: signal.Signals) -> None:
        for child in psutil.Process(self.pid).children() if self.running else ():
            with contextlib.suppress(psutil.NoSuchProcess):
                child.send_signal(number)

    def _answers(self) -> bool:
        with contextlib.suppress(subprocess.CalledProcessError):
            return self.sql("SELECT 1") == "1"
        return False
