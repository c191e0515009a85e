"""Reads people's tables, and nothing else."""

from hyperspace_jax.tables.table import (
    SUFFIXES,
    Table,
    collector_paused,
    is_binary,
    of_frame,
    read_if_it_has,
    read_rows,
    read_table,
    refuse_other_spreadsheets,
)

__all__ = [
    "SUFFIXES",
    "Table",
    "collector_paused",
    "is_binary",
    "of_frame",
    "read_if_it_has",
    "read_rows",
    "read_table",
    "refuse_other_spreadsheets",
]
