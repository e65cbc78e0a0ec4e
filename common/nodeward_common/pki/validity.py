"""How long a certificate lasts, and when to worry. It needs only the standard library."""

import _ssl
import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Self

BACKDATED = timedelta(days=2)
"""Our certificates start this early, for machines whose clocks are behind."""

_LONGEST_NOTICE = timedelta(days=30)
_NOTICE_FOR_A_PERSON = timedelta(days=14)


@dataclass(frozen=True, slots=True)
class Validity:
    common_name: str
    issued_at: datetime
    expires_at: datetime

    @classmethod
    def of_file(cls, path: Path) -> Self:
        """Of the first certificate in it. Raises OSError if there is none."""
        return cls.of_decoded(_ssl._test_decode_cert(str(path)))  # type: ignore[attr-defined]  # ssl has no other way

    @classmethod
    def of_decoded(cls, fields: Mapping[str, Any]) -> Self:
        """From what `getpeercert` gives."""
        name = next((value for part in fields["subject"] for key, value in part if key == "commonName"), "")
        start, end = (
            datetime.fromtimestamp(ssl.cert_time_to_seconds(fields[key]), UTC) for key in ("notBefore", "notAfter")
        )
        return cls(name, start + BACKDATED if start + BACKDATED < end else start, end)

    @property
    def lifetime(self) -> timedelta:
        return self.expires_at - self.issued_at

    def is_expiring(self, now: datetime, *, renews_itself: bool = False) -> bool:
        """In the last quarter of its life, by when a renewal should have happened. A person needs some days for one."""
        notice = min(self.lifetime / 4, _LONGEST_NOTICE)
        return self.expires_at - now < (notice if renews_itself else max(notice, _NOTICE_FOR_A_PERSON))
