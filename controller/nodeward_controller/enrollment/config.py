"""The `enroll` table of the controller's config."""

from typing import Annotated

from pydantic import Field

from nodeward_common.config import ConfigPath, Duration, ReadableFile, Section


class EnrollConfig(Section):
    pki_dir: ConfigPath
    """A folder with `ca.crt` and `ca.key`, RSA or ECDSA, of a CA that the broker trusts. If it also has the
    `ledger.json` of `nodeward pki`, the nodes revoked there are refused. It is only read, so it can be a Kubernetes
    Secret."""
    join_token_file: ReadableFile | None = None
    """A file with one join token on each line, so that an old one can overlap with a new one. A token has at least 16
    characters, and `openssl rand -hex 32` makes one. Without this file, only pods can enrol."""
    service_account: Annotated[str, Field(pattern=r"^[a-z0-9-]+/[a-z0-9.-]+$")] = "nodeward/nodeward-agent"
    """The service account of the agents' pods, as `NAMESPACE/NAME`. Any pod can ask for a token with Nodeward's
    audience, so only the tokens of this account count."""
    lifetime: Annotated[Duration, Field(ge=10, le=730 * 86400)] = 30 * 86400.0
    """How long a node's certificate lasts."""
