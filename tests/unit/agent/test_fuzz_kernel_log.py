"""Whatever bytes a kernel log holds, a scan ends with findings that can be sent, or says why it cannot read them."""

import contextlib
import gzip

from hypothesis import given
from hypothesis import strategies as st

from nodeward_agent.checks.kernel.config import KernelConfig
from nodeward_agent.checks.kernel.decode import Undecodable
from nodeward_agent.scan import Scan
from nodeward_common.protocol.health import Finding
from tests.rigs.fuzzing import bounded, fuzz, mangled_bytes
from tests.rigs.nvml import xid

CONFIG = KernelConfig()
PREFIXES = [b"", b"[ 12.345678] ", b"3,77,1234,-;", b"Mar  1 09:30:00 gpu7 kernel: ", b"Mar  1 09:30:00 gpu7 sshd[9]: "]
LINES = [
    xid(0, 79).encode(),
    xid(1, 154, "GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)").encode(),
    b"NVRM: GPU at PCI:0000:18:00: GPU-0a1b2c3d-0000-1111-2222-333344445555\n",
    b"nvidia-nvswitch2: SXid (PCI:0000:c4:00.0): 20034, Fatal, Link 30 LTSSM Fault Up\n",
    b"EXT4-fs error (device nvme0n1p1): ext4_lookup:1855: inode #2: comm ls: deleted inode referenced\n",
    b"EDAC MC0: 3 UE memory read error on DIMM_A1\n",
]
RULE_TEXTS = [f"nvidia 0000:18:00.0: {rule.text} 1 sda: 2\n".encode() for rule in CONFIG.all_rules().values()]
PACKINGS = [
    gzip.compress,
    lambda log: log.decode(errors="replace").encode("utf-16"),
    lambda log: gzip.compress(log) * 2,
]

lines = st.builds(bytes.__add__, mangled_bytes(PREFIXES), mangled_bytes(LINES) | mangled_bytes(RULE_TEXTS))
logs = st.lists(lines, min_size=1, max_size=4).map(b"".join)
packed = mangled_bytes([pack(b"".join(LINES)) for pack in PACKINGS])


def scanned(log: bytes, pieces: int) -> list[Finding]:
    scan, size = Scan(CONFIG), len(log) // pieces + 1
    with bounded():
        scan.read(log[start : start + size] for start in range(0, len(log), size))
        return scan.findings()


@fuzz(30)
@given(logs | packed, st.integers(1, 20))
def test_every_finding_is_short_and_survives_the_wire(log, pieces):
    with contextlib.suppress(Undecodable):
        for finding in scanned(log, pieces):
            assert finding.count > 0
            assert len(finding.message) < 1000
            assert Finding.model_validate_json(finding.model_dump_json()) == finding


@fuzz(30)
@given(logs, logs, st.integers(1, 20))
def test_no_line_around_a_fatal_xid_hides_it(before, after, pieces):
    log = b"a log begins\n" + before + b"\n" + xid(7, 48).encode() + after
    assert any(finding.fatal and finding.code == 48 for finding in scanned(log, pieces))
