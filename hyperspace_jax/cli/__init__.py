"""The `hyperspace` command: it parses flags and calls the library."""
