"""`python tether.py PARENT_PID COMMAND...` runs a command, and kills its process group if the parent dies first.

Otherwise a `create` could outlive a killed controller, and make a machine behind the back of the next one.
The kernel's own signal on a parent's death will not do: it follows one thread, and reaches no grandchild.
"""

import os
import signal
import subprocess
import sys
import threading
import time


def _die_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.05)
    os.killpg(0, signal.SIGKILL)


def main(parent: str, *command: str) -> int | str:
    threading.Thread(target=_die_with, args=(int(parent),), daemon=True).start()
    try:
        code = subprocess.call(command)
    except OSError as error:
        return f"cannot run {command[0]}: {error.strerror}"
    return code if code >= 0 else f"ended by signal {-code}"


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
