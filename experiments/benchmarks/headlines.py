"""The benchmarks' figures that other pages quote, read back from their result files."""

import re

from reporting import RESULTS, table


def rows(page: str, heading: str = "") -> list[dict[str, str]]:
    """The rows of every table that stands right under the heading, or under the title."""
    found, header, current = [], None, ""
    for line in (RESULTS / f"{page}.md").read_text(encoding="utf-8").splitlines():
        if line.startswith("##"):
            current = line.lstrip("# ")
        if not line.startswith("|"):
            header = None
            continue
        cells = [re.sub(r"\\(.)", r"\1", cell.strip()) for cell in re.split(r"(?<!\\)\|", line)]
        if header is None:
            header = cells[1:-1]
        elif current == heading and cells[1] != "---":
            found.append(dict(zip(header, cells[1:-1], strict=True)))
    return found


def cell(page: str, heading: str, row: str | tuple[str, ...], column: str) -> str:
    """`row` is the text of the row's first cell or cells."""
    start = [row] if isinstance(row, str) else list(row)
    matches = [
        each[column]
        for each in rows(page, heading)
        if column in each and list(each.values())[: len(start)] == start
    ]
    if len(matches) != 1:
        raise LookupError(f'{page}.md has {len(matches)} cells for {row}, {column} in "{heading}".')
    return matches[0]


def with_range(heading: str, row: tuple[str, ...], column: str) -> list[float]:
    """A speed benchmark's median, and the least and the greatest of its rounds."""
    text = cell("speed", heading, row, column).replace(",", "")
    return [float(number) for number in re.findall(r"[\d.]+", text)]


def speeds() -> list[tuple[str, str]]:
    shown = {
        "SupCon at 1,024 x 128": ("SupCon", "1,024 examples"),
        "all Poincaré distances": ("All Poincaré distances", "1,024 examples"),
        "hypercone scoring": ("Scoring with hac(k=60)", "50,000 stored points"),
        "the small CNN's step": ("Ten steps of the small CNN", "128 images a batch"),
    }
    return [
        (
            f"Speed of {name}",
            f"{with_range('', row, 'times as fast')[0]:.2g} times that of "
            f"{cell('speed', '', row, 'beside')}",
        )
        for name, row in shown.items()
    ]


def accelerator_tables() -> list[str]:
    def times(work: str, size: str) -> str:
        return f"{cell('speed', '', (work, size), 'times as fast')} times as fast"

    def most_memory(device: str) -> str:
        cells = " ".join(row[f"memory, {device}"] for row in losses)
        return f"At most {max(map(float, re.findall(r'[0-9.]+', cells))):.2f} GB"

    losses, (step,) = rows("h100", "Losses"), rows("h100", "ResNet-18's memory traffic")
    measured = [
        ("Compiled for a CPU: a large loss's temporary memory", most_memory("CPU"), "1.5 GB"),
        ("Compiled for an H100: the same", most_memory("H100"), "1.5 GB"),
        (
            "Compiled for an H100: the types of their products in bfloat16",
            ", ".join(sorted({row["products"] for row in losses})),
            "No float32",
        ),
        (
            "The cosine of their gradients in bfloat16 with the exact ones",
            f"{min(row['gradient cosine'] for row in losses)} for the worst",
            "0.999",
        ),
        ("Compiled for an H100: ResNet-18's memory traffic at batch 512", step["all"], "9 GB"),
        (
            "The whole loop on a tiny MLP, beside a bare `scan`",
            times("The whole loop on a tiny MLP", "300 epochs"),
            "0.5",
        ),
        *(
            (f"{work}, beside its first", times(work, "1,000 examples"), "10")
            for work in (f"A sweep's later run, {kind} plots" for kind in ("without", "with its"))
        ),
        (
            "`knn` beside faiss, with no allocator settings",
            times("Scoring with knn, as users run it", "50,000 stored points"),
            "1",
        ),
    ]
    compiled = rows("h100", "Each paper's CIFAR-100 recipe")
    memory = [
        (f"`{one['recipe']}`", one["batch"], one["memory per chip"], eight["memory per chip"])
        for one, eight in zip(compiled[::2], compiled[1::2], strict=True)
    ]
    return [
        table(("What", "Result", "Target"), measured),
        table(("Recipe", "Batch", "Compiled for one H100", "For each of eight"), memory),
    ]
