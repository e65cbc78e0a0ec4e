"""The `nodeward-controller` command."""

import argparse
import asyncio
import sys
from pathlib import Path

from nodeward_common import __version__
from nodeward_common.config import ConfigError, load_config
from nodeward_common.logs import set_up_logging
from nodeward_common.service import until_signalled
from nodeward_common.systemd import Notifier
from nodeward_controller.config import ControllerConfig
from nodeward_controller.daemon import run_controller
from nodeward_controller.store.database import StoreError


def main() -> int:
    parser = argparse.ArgumentParser(prog="nodeward-controller", description="Derives statuses, cordons and drains.")
    parser.add_argument("--version", action="version", version=__version__)
    run = parser.add_subparsers(dest="verb", required=True).add_parser("run", help="run until stopped")
    run.add_argument("--config", type=Path, required=True, metavar="FILE")
    arguments = parser.parse_args()
    set_up_logging()
    try:
        config = load_config(arguments.config, ControllerConfig)
        notifier = Notifier()
        asyncio.run(until_signalled(run_controller(config, lambda estate: notifier.keep_alive(estate.status_line))))
    except (ConfigError, StoreError) as error:
        print(error, file=sys.stderr)
        return 2 if isinstance(error, ConfigError) else 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
