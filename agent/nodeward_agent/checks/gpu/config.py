"""The `[checks.gpu]` table."""

from pydantic import Field

from nodeward_agent.checks.base import CheckConfig


class GpuConfig(CheckConfig):
    expected: int | None = Field(None, ge=0)
