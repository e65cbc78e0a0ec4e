"""Calls one Python check and prints `[status, message]`. It runs at every pass, so it imports next to nothing."""

import json
import os
import pkgutil
import sys

_STATUSES = ("ok", "warn", "fail", "unknown", "skipped")


def _call(function: str, options: str) -> tuple[str, str]:
    try:
        returned = pkgutil.resolve_name(function)(json.loads(options))
    except (Exception, SystemExit) as error:
        return "unknown", f"{function} raised {type(error).__name__}: {error}"
    match returned:
        case (str(status), str(message)) if status in _STATUSES:
            return status, message
    return "unknown", f"{function} must return (status, message), not {returned!r}"


def main() -> None:
    with os.fdopen(os.dup(1), "w") as verdict:
        os.dup2(2, 1)  # what the check prints must not mix with its verdict
        status, message = _call(*sys.argv[1:])
        json.dump([status, message[:300]], verdict)
    os._exit(0)  # without waiting for threads that the check left behind


if __name__ == "__main__":
    main()
