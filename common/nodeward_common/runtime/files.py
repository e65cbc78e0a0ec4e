"""Looking for a file, and replacing one so that a reader sees all of the old content or all of the new."""

import os
from pathlib import Path


def exists(path: Path) -> bool:
    """It raises if it cannot tell. Since Python 3.14, `Path.exists` then says no."""
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def write_atomically(
    path: Path, content: bytes, *, mode: int = 0o666, folder_mode: int = 0o777, durable: bool = False
) -> None:
    """The file has `mode`, less the umask, from its first byte. `durable` syncs it to disk before it takes the name."""
    path.parent.mkdir(mode=folder_mode, parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.new")
    draft.unlink(missing_ok=True)  # one left by a crash would keep its own mode
    draft.touch(mode=mode, exist_ok=False)
    with draft.open("wb") as file:
        file.write(content)
        if durable:
            file.flush()
            os.fsync(file.fileno())
    draft.replace(path)
