"""Calls one Python check and prints its status, then its message. It runs at every pass, so it imports little."""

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
    with os.fdopen(os.dup(1), "w", encoding="utf-8", errors="backslashreplace") as verdict:
        os.dup2(2, 1)  # what the check prints must not mix with its verdict
        status, message = _call(*sys.argv[1:])
        verdict.write(f"{status}\n{message}")
    os._exit(0)  # without waiting for threads that the check left behind


if __name__ == "__main__":
    main()
