"""The entry point of `bayplan`, which never ends in a traceback."""

import gc
import io
import os
import signal
import sys
from collections.abc import Sequence


def main(argv: Sequence[str] | None = None) -> int:
    # Or the collector walks a large plan's objects again and again.
    gc.set_threshold(20_000, 50)
    try:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        # Imported here, so that an interrupt during the import is caught.
        from bayplan.cli import app

        return app.Bayplan().run(list(sys.argv[1:] if argv is None else argv))
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    finally:
        _flush()


def _flush() -> None:
    """Drop what cannot be written, or Python complains of it on exit."""
    try:
        if sys.stdout:
            sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
