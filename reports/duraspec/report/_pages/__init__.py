"""HTML pages. Each is one file, with its styles, script and diagrams inside it."""
