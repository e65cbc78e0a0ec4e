"""`nodeward-agent scan`: the kernel check's rules, applied to a saved log."""

from nodeward_agent.checks.kernel.config import KernelConfig


def scan_command(file: str, config: KernelConfig | None, *, as_json: bool) -> int:
    raise NotImplementedError
