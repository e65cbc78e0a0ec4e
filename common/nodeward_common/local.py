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
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "nodeward"


def admin_token_files() -> list[Path]:
    return [state_folder() / ADMIN_TOKEN, _SERVICE_FOLDER / ADMIN_TOKEN]
