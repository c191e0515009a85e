"""`load_data` and `hyperspace data`: the data sets that our notebooks and tables use."""

from collections.abc import Sequence

import numpy as np

from hyperspace_jax.data import named, opening, sources
from hyperspace_jax.data.named.catalog import SETS
from hyperspace_jax.data.texts import Texts
from hyperspace_jax.io import formatting


def load_data(name: str) -> dict[str, np.ndarray]:
    """Returns a named data set. On first use, it is made from its public source.

    That says what it fetches and under which licence, and needs the `datasets` extra. The result is
    kept in `~/.cache/hyperspace_jax/data`, or in the folder that `HYPERSPACE_DATA_DIR` names.

    Args:
        name: One that `hyperspace data` lists, such as "mnist", "cifar100_features" or "clinc150".

    Returns:
        Its arrays, named as in an `.npz` file: `x_train`, `y_train` and so on. `train` takes them.

    Examples:
        >>> load_data("clinc150")["x_test"].shape  # doctest: +SKIP
        (4500, 384)
    """
    source = named.PREFIX + name.removeprefix(named.PREFIX)
    given = sources.read_source(source)
    if opening.has_images(given):
        resize_crop = opening.own_resize_crop(given, source)
        given = opening.framed_arrays(given, resize_crop, None, skip=False)
    return {
        key: part.strings.astype(str) if isinstance(part, Texts) else np.asarray(part)
        for key, part in given.items()
        if key.startswith(("x_", "y_", "class_", "head_"))
    }


def make_or_list(names: Sequence[str]) -> str:
    """Makes these sets, or with none lists them all. Returns the report to print."""
    if names:
        names = [name.removeprefix(named.PREFIX) for name in names]
        for name in (name for name in names if name not in named.NOT_MADE):
            named.find(name)  # A misspelt one should not wait for another's download.
        return "\n".join(f"{name} is in {named.path_of(name)}." for name in names)
    rows = [
        {
            "name": name,
            "here": "yes" if (named.folder() / found.file).exists() else "no",
            "content": found.content,
            "source": ", ".join(filter(None, [*found.needs, found.source])),
            "licence": found.licence,
        }
        for name, found in SETS.items()
    ]
    return (
        f"{formatting.as_text(rows)}\n\n`hyperspace data NAME` makes one in {named.folder()}, and "
        "--data named:NAME uses it."
    )
