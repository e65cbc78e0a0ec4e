"""Reading sysfs and procfs, hundreds of files at a time. That is too many for pathlib's overhead."""

import os


def read_or_raise(path: str, limit: int = 1 << 20) -> str:
    """It stops once it has `limit` bytes."""
    content, descriptor = b"", os.open(path, os.O_RDONLY)
    try:
        while len(content) < limit and (chunk := os.read(descriptor, 4096)):
            content += chunk
    finally:
        os.close(descriptor)
    return content.decode(errors="replace").strip()


def read(path: str, limit: int = 1 << 20) -> str:
    """Nothing if it cannot be read, as a GPU's files cannot during a reset."""
    try:
        return read_or_raise(path, limit)
    except OSError:
        return ""


def number(path: str, unit: int = 1) -> int | None:
    text = read(path)
    return int(text) // unit if text.isdecimal() else None


def names(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def link(path: str) -> str:
    """Where a symbolic link points, or nothing."""
    try:
        return os.readlink(path)
    except OSError:
        return ""
