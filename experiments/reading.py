"""How the time to read a table or a tree grows with its size."""

import json
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from reporting import report

import hyperspace_jax as hx
from hyperspace_jax.tables import tabular
from hyperspace_jax.tables.column_spec import ColumnSpec

METHOD = """
The CPU time, in seconds, to read a file and one that is ten times as large. Each is the least of
three tries. The target is a ratio of at most 12.
"""
Work = Callable[[], object]


def table(path: Path, rows: int, columns: int, *, by_name: bool = False, mark: str = ".") -> Work:
    names = tuple(f"gene{at}" for at in range(columns))
    values = np.random.default_rng(0).normal(size=(rows, columns))
    lines = (f"c{at};" + ";".join(map("{:.5f}".format, row)) for at, row in enumerate(values))
    path.write_text("\n".join([";".join(["label", *names]), *lines]).replace(".", mark))
    return partial(
        tabular.read, path, labels="required", column_spec=ColumnSpec(features=names * by_name)
    )


def tree(path: Path, classes: int, form: str) -> Work:
    levels = [(f"top{at // 100}", f"group{at // 10}", f"class{at}") for at in range(classes)]
    names = [level[-1] for level in levels]
    if form == "a repeated name":
        levels = [(top, f"group{at}", "other") for at, (top, *_) in enumerate(levels)]
        names = ["/".join(level[1:]) for level in levels]
    nested: dict = {}
    for top, group, name in levels:
        nested.setdefault(top, {}).setdefault(group, []).append(name)
    lines = {
        "edges": [f"{a} {b}\n{b} {c}" for a, b, c in levels],
        "one chain": [f"class{at} class{at + 1}" for at in range(-1, classes - 1)],
        "levels": list(map(",".join, levels)),
        "paths": list(map(" > ".join, levels)),
        "a repeated name": list(map("/".join, levels)),
        "JSON": [json.dumps(nested)],
    }[form]
    (path := path.with_suffix(".json" if form == "JSON" else ".txt")).write_text("\n".join(lines))
    return partial(hx.LabelTree.load, path, names)


def least_time(work: Work) -> float:
    def once() -> float:
        start = time.process_time()
        work()
        return time.process_time() - start

    return min(once() for _ in range(3))


CASES = {
    "rows of 50 columns, each its own class": (5000, partial(table, columns=50)),
    "the same, with decimal commas": (5000, partial(table, columns=50, mark=",")),
    "columns, in 20 rows": (2000, lambda path, size: table(path, 20, size)),
    "the same, by name": (2000, lambda path, size: table(path, 20, size, by_name=True)),
    **{
        f"classes of a tree, as {form}": (3000, partial(tree, form=form))
        for form in ("edges", "one chain", "levels", "paths", "a repeated name", "JSON")
    },
}


def row(name: str, folder: Path) -> dict[str, str]:
    size, make = CASES[name]
    small, large = (least_time(make(folder / "file.csv", n)) for n in (size, 10 * size))
    times = {"time": f"{small:.3f}", "ten times as many": f"{large:.3f}"}
    return {"file": f"{size:,} {name}", **times, "ratio": f"{large / small:.1f}"}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
        rows = [row(name, Path(scratch)) for name in CASES]
    report("Reading tables and trees", METHOD, rows)
