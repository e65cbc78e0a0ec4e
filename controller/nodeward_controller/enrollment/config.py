"""The `enroll` table of the controller's config."""

from typing import Annotated

from pydantic import Field

from nodeward_common.config import ConfigPath, Duration, ReadableFile, Section


class EnrollConfig(Section):
    pki_dir: ConfigPath
    """It has ca.crt and ca.key, and perhaps the ledger of `nodeward pki`. It is only read."""
    join_token_file: ReadableFile | None = None
    """One token on each line, so that an old one can overlap with a new one."""
    service_account: Annotated[str, Field(pattern=r"^[a-z0-9-]+/[a-z0-9.-]+$")] = "nodeward/nodeward-agent"
    """NAMESPACE/NAME. Any pod can ask for a token with our audience, so only those of this account count."""
    lifetime: Annotated[Duration, Field(ge=10, le=730 * 86400)] = 30 * 86400.0
