"""Runs first in every Python that the tests start."""

import atexit
import gc
import sys

# This saves a quarter of a short run's time. The cycle collector would walk all that was imported,
# many times at the start and again at the exit.
gc.set_threshold(50_000)
atexit.register(gc.freeze)

# Under PYTHONUNBUFFERED, `print` writes word by word, and a log record can land inside its line.
# Write whole lines, as at a terminal.
if sys.stdout and sys.stdout.write_through:
    sys.stdout.reconfigure(line_buffering=True, write_through=False)
