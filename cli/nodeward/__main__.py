"""The `nodeward` command."""

import gc
import io
import os
import sys

from nodeward.terminal.exits import Exit, exit_for


def main() -> int:
    gc.set_threshold(100_000)  # importing makes many objects and no garbage
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # or it reads the metadata of every installed package
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")

    from nodeward.arguments.dispatch import app
    from nodeward.terminal import output

    try:
        app(prog_name="nodeward")
    except Exception as error:
        if (code := exit_for(error)) is None:
            raise
        if str(error):
            output.note(str(error))
        return code
    finally:
        gc.freeze()  # spares the last collection, as Python exits
    return Exit.DONE


if __name__ == "__main__":
    sys.exit(main())
