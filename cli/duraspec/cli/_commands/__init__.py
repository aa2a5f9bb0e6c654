"""One module for each command, with a function `register(application)`.

A command imports the layers it needs inside its function, so that `--help` answers at once.
"""
