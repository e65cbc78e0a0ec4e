"""The one container image of the test cluster, built from a static busybox, as there is no registry to pull from."""

import hashlib
import io
import json
import platform
import tarfile
from pathlib import Path

from tests.rigs.tools import need

IMAGE = "localhost/busybox:1"
"""It sleeps until SIGTERM. It also has sh, sleep, true and false."""


def write_image(path: Path) -> None:
    """Write it in the format of `docker save`."""
    links = {f"bin/{applet}": "busybox" for applet in ("sh", "sleep", "true", "false")}
    layer = _tar({"bin/busybox": Path(need("busybox")).read_bytes()}, links)
    config = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "os": "linux",
        "config": {"Env": ["PATH=/bin"], "Cmd": ["sh", "-c", "trap 'exit 0' TERM; sleep 2147483647 & wait"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [IMAGE], "Layers": ["layer.tar"]}]
    documents = {"config.json": json.dumps(config).encode(), "manifest.json": json.dumps(manifest).encode()}
    path.write_bytes(_tar({"layer.tar": layer, **documents}, links={}))


def _tar(files: dict[str, bytes], links: dict[str, str]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o755
            archive.addfile(entry, io.BytesIO(content))
        for name, target in links.items():
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = tarfile.SYMTYPE, target
            archive.addfile(entry)
    return buffer.getvalue()
