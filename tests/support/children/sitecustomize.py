"""Runs first in every Python that the tests start, and saves a quarter of a short one's time.

The cycle collector would walk all that was imported, many times at the start and again at the exit.
"""

import atexit
import gc

gc.set_threshold(50_000)
atexit.register(gc.freeze)
