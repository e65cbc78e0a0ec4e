"""Which context is chosen. Every command asks, so this is apart from `contexts`, which is slow to import."""

from pathlib import Path

from nodeward.errors import Invalid
from nodeward_common.runtime.local import config_folder


def current_context_file() -> Path:
    return config_folder() / "current-context"


def current_context() -> str | None:
    try:
        return current_context_file().read_text(encoding="utf-8-sig", errors="replace").strip() or None
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise Invalid(f"{current_context_file()}: cannot read it: {error.strerror}") from None
