"""The three ways to reach an implementation: as a Python object, a child process or a URL."""
