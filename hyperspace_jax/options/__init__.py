"""The options, their checks, and the recipes' way in."""
