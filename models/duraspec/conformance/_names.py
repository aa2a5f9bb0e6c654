"""The levels, and the phases of a check in the order in which they run."""

TRANSITION = "transition"
STORE = "store"
LEVELS = (TRANSITION, STORE)

RESTART = "restart"
CONCURRENT = "concurrent"
PHASES = ("fixtures", "tour", "random", RESTART, CONCURRENT)
"""The last two are also the optional features that they need."""
