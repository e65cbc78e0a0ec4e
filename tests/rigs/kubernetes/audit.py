"""What the API server recorded: the judge of what was read and written."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_READS = {"get", "list", "watch"}

POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        {"level": "None", "users": ["control-plane", "system:apiserver"]},
        {"level": "None", "userGroups": ["system:nodes"]},
        {"level": "Request"},
    ],
}


@dataclass(frozen=True)
class Call:
    verb: str
    """get, list, watch, create, update, patch, delete or deletecollection."""
    resource: str
    """Such as `nodes`, `nodes/status` or `pods/eviction`; empty for a path such as /version."""
    name: str
    namespace: str
    code: int
    uri: str
    body: Any

    @property
    def only_reads(self) -> bool:
        return self.verb in _READS or self.resource == "selfsubjectaccessreviews"  # a question, sent as a create


class AuditLog:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._test_began = 0

    def mark(self) -> int:
        """The present moment, to pass as `since`."""
        return self.path.stat().st_size

    def forget(self) -> None:
        self._test_began = self.mark()

    def calls(self, user: str = "nodeward", since: int | None = None) -> list[Call]:
        """A user's requests in order, refused ones too, since a mark or else since the test began."""
        with self.path.open("rb") as log:
            log.seek(self._test_began if since is None else since)
            # A line that was being written, at the mark or now, is not whole.
            events = [json.loads(line) for line in log if line.startswith(b'{"kind":"Event"') and line.endswith(b"\n")]
        return [_call(event) for event in events if event["user"].get("username") == user and _is_first(event)]

    def reads(self, user: str = "nodeward", since: int | None = None) -> list[Call]:
        return [call for call in self.calls(user, since) if call.only_reads]

    def writes(self, user: str = "nodeward", since: int | None = None) -> list[Call]:
        return [call for call in self.calls(user, since) if not call.only_reads]


def _is_first(event: dict) -> bool:
    """A watch is logged when it starts and again when it ends."""
    return event["stage"] == ("ResponseStarted" if event["verb"] == "watch" else "ResponseComplete")


def _call(event: dict) -> Call:
    target = event.get("objectRef", {})
    return Call(
        verb=event["verb"],
        resource="/".join(target[key] for key in ("resource", "subresource") if key in target),
        name=target.get("name", ""),
        namespace=target.get("namespace", ""),
        code=event["responseStatus"]["code"],
        uri=event["requestURI"],
        body=event.get("requestObject"),
    )
