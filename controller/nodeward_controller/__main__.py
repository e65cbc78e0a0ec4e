"""The `nodeward-controller` command."""

import argparse
import asyncio
import signal
import sys
from pathlib import Path

from nodeward_common import __version__
from nodeward_common.config import ConfigError, load_config
from nodeward_common.runtime.logs import set_up_logging
from nodeward_common.runtime.service import until_signalled
from nodeward_common.runtime.systemd import Notifier
from nodeward_common.text import some
from nodeward_controller.config import ControllerConfig, parse_database
from nodeward_controller.daemon import run_controller
from nodeward_controller.garbage_collection import freeze_program
from nodeward_controller.manager.cluster_registry import ClusterRegistry
from nodeward_controller.store import transfer
from nodeward_controller.store.database import StoreError
from nodeward_controller.web.config_file import ConfigFile, load_checked

_MIGRATION_STEP_WITHIN = 1800


def main() -> int:
    arguments = make_parser().parse_args()
    set_up_logging()
    try:
        if arguments.verb == "run":
            _run(arguments.config)
        elif arguments.verb == "check":
            load_checked(arguments.config)
            print(f"{arguments.config} is valid")
        else:
            print(asyncio.run(_transfer(load_config(arguments.config, ControllerConfig), arguments)))
    except (ConfigError, StoreError) as error:
        print(error, file=sys.stderr)
        return 2 if isinstance(error, ConfigError) else 1
    return 0


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="nodeward-controller",
        description="Decide each node's status from its agent's reports, and cordon, drain and repair nodes.",
    )
    parser.add_argument("--version", action="version", version=__version__)
    verbs = parser.add_subparsers(dest="verb", required=True)

    def verb(name: str, purpose: str) -> argparse.ArgumentParser:
        added = verbs.add_parser(name, help=purpose, description=purpose)
        added.add_argument("--config", type=Path, required=True, metavar="FILE", help="The config file.")
        return added

    verb("run", "Run until stopped. SIGHUP reloads the config.")
    verb("check", "Validate the config and the secrets that it names, and change nothing. It exits 0 or 2.")
    backup = verb("backup", "Copy the database to a new file. Controllers may be running.")
    backup.add_argument("file", type=Path, metavar="BACKUP", help="The file to write.")
    restore = verb("restore", "Fill the config's database, which must be empty, from a backup.")
    restore.add_argument("file", type=Path, metavar="BACKUP", help="A file that `backup` wrote.")
    move = verb("move", "Copy a stopped controller's SQLite database to an empty database.")
    move.add_argument(
        "--to", required=True, metavar="URL", help="The new database, such as postgresql://user@host/nodeward."
    )
    return parser


def _run(path: Path) -> None:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until the event loop has its handler
    file = ConfigFile(load_config(path, ControllerConfig), path.absolute())
    freeze_program()
    asyncio.run(until_signalled(_serve(file)))


async def _serve(file: ConfigFile) -> None:
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, file.reload_wanted.set)
    status = _SystemdStatus(file)
    await run_controller(file, status.while_serving, on_migration=status.migrating)


class _SystemdStatus:
    """Keeps systemd informed between terms too. It would kill a controller that fell silent while it joins again."""

    def __init__(self, file: ConfigFile) -> None:
        self._file = file
        self._notifier = Notifier()
        self._notifying: asyncio.Task[None] | None = None
        self._registry: ClusterRegistry | None = None

    def migrating(self, step: str) -> None:
        """A long history may take longer than systemd allows a start."""
        self._notifier.send(f"EXTEND_TIMEOUT_USEC={_MIGRATION_STEP_WITHIN * 10**6}", f"STATUS={step}")

    async def while_serving(self, registry: ClusterRegistry) -> None:
        self._registry = registry
        self._notifying = self._notifying or asyncio.create_task(self._notifier.keep_alive(self._status))
        try:
            await asyncio.shield(self._notifying)
        finally:
            self._registry = None

    def _status(self) -> str:
        line = self._registry.status_line() if self._registry else "joining again; the log says why"
        if self._file.was_refused:
            return f"reload refused, see the log; {line}"
        return f"restart needed for {some(self._file.need_restart, 3)}; {line}" if self._file.need_restart else line


async def _transfer(config: ControllerConfig, arguments: argparse.Namespace) -> str:
    database = config.database
    if arguments.verb == "backup":
        return f"copied {await transfer.back_up(database, arguments.file):,} rows to {arguments.file}"
    if arguments.verb == "restore":
        rows = await transfer.restore(arguments.file, database, config.clusters)
        return f"restored {rows:,} rows to {database}; automation is in observe mode, and no operation goes on"
    try:
        target = parse_database(arguments.to)
    except ValueError as error:
        raise ConfigError(f"--to: {error}") from None
    if not isinstance(database, Path):
        raise ConfigError(f"{arguments.config}: database: only a SQLite database can be moved; use backup and restore")
    return f"copied {await transfer.move(database, target):,} rows to {target}; now set `database` in the config"


if __name__ == "__main__":
    sys.exit(main())
