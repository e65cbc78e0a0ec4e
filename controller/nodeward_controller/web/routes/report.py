"""The reliability report."""

from datetime import datetime, timedelta
from typing import Annotated

from pydantic import AwareDatetime, Field

from nodeward_common.api.reports import ReliabilityReport
from nodeward_controller.model.errors import Invalid
from nodeward_controller.model.server.confinement import Scope
from nodeward_controller.web.routing import Call, Nothing, Routes

routes = Routes()

_USUAL, _LONGEST = timedelta(days=7), timedelta(days=400)

_SecondsAgo = Annotated[float, Field(gt=0, le=_LONGEST.total_seconds(), description="Seconds ago.")]


class ReportQuery(Nothing):
    since: _SecondsAgo | None = None
    start: Annotated[AwareDatetime, Field(description="In place of `since`.")] | None = None
    until: AwareDatetime | None = None
    pool: Annotated[str, Field(min_length=1)] | None = None
    rack: str | None = None

    def period(self, now: datetime) -> tuple[datetime, datetime]:
        if self.since and self.start:
            raise Invalid("since and start do not go together; choose one")
        until = min(self.until or now, now)
        if until.year < 1970:
            raise Invalid("until: it is before 1970")
        since = now - timedelta(seconds=self.since) if self.since else self.start or until - _USUAL
        if since >= until:
            raise Invalid("the period must begin before it ends, and before now")
        if until - since > _LONGEST:
            raise Invalid(f"the period may be {_LONGEST.days} days long at most")
        return since, until


@routes.get("/clusters/{cluster}/report", scope=Scope.POOL)
async def get_report(call: Call[ReportQuery]) -> ReliabilityReport:
    """Show availability, faults, GPU-hours lost, and the time to detect and to repair, for each pool."""
    manager, query, pool = call.manager, call.input, call.view.pool(call.input.pool)
    if call.confinement.pool and query.rack is not None:  # a rack with none of its nodes does not exist for it
        await call.view.select(pool=pool, rack=query.rack)
    return await manager.metering.report(*query.period(manager.cluster.clock.wall()), pool, query.rack)
