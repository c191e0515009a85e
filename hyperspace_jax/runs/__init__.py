"""`fit`, the `Run` that it gives, and the run folder. All of it takes objects."""
