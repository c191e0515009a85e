"""Matches the columns of two data frames by name, for functions that otherwise take arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hyperspace_jax.errors import UserError, listing
from hyperspace_jax.tables import text
from hyperspace_jax.tables.frames import given_names, is_frame


def names_in(data: object) -> tuple[str, ...]:
    """A data frame's column names, unless they are only its default numbers, or repeat."""
    names = tuple(map(text.as_name, given_names(data))) if is_frame(data) else ()
    are_numbers = names == tuple(map(str, range(len(names))))
    return () if are_numbers or len(set(names)) < len(names) else names


def in_order(data: Any, names: Sequence[str], where: str) -> Any:
    """The columns of these names, if both sides have names. Otherwise `data` is left as it is."""
    own = names_in(data)
    if not own or not names or own == tuple(names):
        return data
    given = dict(zip(own, given_names(data), strict=True))
    if missing := [f'"{name}"' for name in names if name not in given]:
        raise UserError(
            f"{where} lacks the columns {listing(missing)}. Add or rename them; or, to match "
            "columns by position, give an array."
        )
    return np.column_stack([np.asarray(data[given[name]]) for name in names])
