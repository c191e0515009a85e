"""The table of options, their checks, and how a recipe is found."""
