"""Noticing that the node's certificate will expire, which the broker would show only at the next connect."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import NoReturn

from nodeward_common.pki.validity import Validity
from nodeward_common.runtime.threads import in_thread

log = logging.getLogger(__name__)

_LOOK_EVERY = 60.0


async def watch_certificate(path: Path, tell: Callable[[datetime | None], None], *, renews_itself: bool) -> NoReturn:
    """Tells when it expires once that is soon, and None again once it is renewed."""
    told, pause = None, _LOOK_EVERY
    while True:
        with contextlib.suppress(OSError):  # the link says so, when it needs the file
            validity = await in_thread(lambda: Validity.of_file(path))
            is_expiring = validity.is_expiring(datetime.now(UTC), renews_itself=renews_itself)
            if (expiry := validity.expires_at if is_expiring else None) != told:
                tell(told := expiry)
                if expiry:
                    log.warning("the certificate in %s expires at %s", path, expiry)
            pause = min(_LOOK_EVERY, max(0.5, validity.lifetime.total_seconds() / 20))
        await asyncio.sleep(pause)
