import errno
import os

import pytest

from nodeward_common.runtime.files import write_atomically


def test_a_private_file_and_its_new_folder_get_their_modes(tmp_path):
    path = tmp_path / "keys" / "node.key"
    write_atomically(path, b"secret", mode=0o600, folder_mode=0o700)
    assert (path.read_bytes(), path.stat().st_mode & 0o777, path.parent.stat().st_mode & 0o777) == (
        b"secret",
        0o600,
        0o700,
    )


def test_a_failed_write_keeps_the_old_content_and_does_not_affect_the_next(tmp_path, monkeypatch):
    def full(_descriptor):
        raise OSError(errno.ENOSPC, "no space")

    path = tmp_path / "file"
    monkeypatch.setattr(os, "fsync", full)
    write_atomically(path, b"old")
    with pytest.raises(OSError, match="no space"):
        write_atomically(path, b"lost", durable=True)
    assert path.read_bytes() == b"old"

    write_atomically(path, b"new", mode=0o600)
    assert (path.read_bytes(), path.stat().st_mode & 0o777, list(tmp_path.iterdir())) == (b"new", 0o600, [path])
