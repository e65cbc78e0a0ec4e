"""How the CLI finds a controller on the same machine with no set-up."""

import os
from pathlib import Path

DEFAULT_PORT = 8470
DEFAULT_URL = f"http://127.0.0.1:{DEFAULT_PORT}"
ADMIN_TOKEN = "admin.token"

_SERVICE_FOLDER = Path("/var/lib/nodeward")


def state_folder() -> Path:
    """The service's state directory under systemd, and the user's own elsewhere."""
    if given := os.environ.get("STATE_DIRECTORY"):
        return Path(given.split(":")[0])
    try:
        return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "nodeward"
    except RuntimeError:  # a container's user may have no home
        return _SERVICE_FOLDER


def config_folder() -> Path:
    """Unlike `Path.home`, this does not fail for a user with no home."""
    return Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")) / "nodeward"  # noqa: PTH111


def admin_token_files() -> list[Path]:
    return [folder / ADMIN_TOKEN for folder in dict.fromkeys([state_folder(), _SERVICE_FOLDER])]
