"""Whole tasks, from users' files to tables and pages. They only join the other parts."""
