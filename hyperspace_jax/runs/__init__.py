"""The run folder: what training writes there, and `Run`, which reads it."""
