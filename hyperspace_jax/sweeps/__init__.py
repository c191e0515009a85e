"""Tables of runs over options and seeds."""
