"""A token that was made through the API. Its secret is kept nowhere."""

from dataclasses import dataclass
from datetime import datetime

from nodeward_common.api.resources import RoleName


@dataclass(frozen=True, slots=True)
class IssuedToken:
    """This class is also the stored format, so a new field needs a default."""

    digest: str
    name: str
    role: RoleName
    created_by: str
    created_at: datetime
    expires_at: datetime | None = None
    revoked_by: str | None = None
    revoked_at: datetime | None = None
    only_cluster: str | None = None
    only_pool: str | None = None

    def is_valid(self, now: datetime) -> bool:
        return self.revoked_at is None and (self.expires_at is None or now < self.expires_at)
