"""The values that this agent gives `CheckResult.code`. docs/agent.md lists them, so none may be renamed."""

from enum import StrEnum


class Reason(StrEnum):
    NOT_RUNNING = "not_running"
    NO_ANSWER = "no_answer"
    BAD_REPLY = "bad_reply"
    UNMEASURABLE = "unmeasurable"
    TIMED_OUT = "timed_out"
    CRASHED = "crashed"
    STALE = "stale"
    NOT_DETECTED = "not_detected"
    DISABLED = "disabled"
