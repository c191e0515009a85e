"""Writes docs/results.md, and the tables of two other pages, from the result files."""

import re
from collections.abc import Sequence

from claims import PAPERS
from reporting import ROOT, page
from result_files import cell, figure, rows
from verdicts import RULES, Claim

from hyperspace_jax.io import files

INTRODUCTION = """
A row for each claim of [the five papers](citing.md). **None of our results is from a paper's own
setting.** All are from small networks on one or two CPU cores, so a claim that fails here may well
hold at the paper's scale. Results are mean ± standard deviation over seeds, and each
setting links to its method and its full table.

Two more pages go beyond the papers:
[every loss under every evaluator](../experiments/results/every_evaluator.md), which ends with what
to pick for which job, and [speed beside the peers](../experiments/results/speed.md).
"""
AGAIN = """
## Making the results again

Each command writes its file in `experiments/results`, and reads [these data
files](data.md#the-data-of-the-results). Finished runs are kept in `runs/`, so a command can be
stopped and repeated. Another CPU or JAX version rounds differently, so the last digits may
differ. `python experiments/results_page.py` then writes this page, and the tables in the
README and in [Accelerators](accelerators.md).

## At full scale

```text
python experiments/full_scale.py    # Ten minutes' worth. Repeat it until its status is 0.
```

This trains each paper's CIFAR-100 recipe on one GPU, then three baselines, and writes
`experiments/results/full_scale.md`. Each piece saves its step before its time is up. With no
network, give `--data cifar100.npz --ood-sets`. It has been stopped and resumed on a CPU, but has
never run on a GPU, or to its end.
"""
HEADINGS = ("Claim", "The paper", "Ours", "Our setting", "Command", "Verdict")


def table(headings: Sequence[str], body: Sequence[Sequence[str]]) -> str:
    """These cells are our own Markdown, so they are not escaped."""
    return "".join(f"| {' | '.join(row)} |\n" for row in (headings, ["---"] * len(headings), *body))


def tally(claims: Sequence[Claim]) -> list[str]:
    starts = ("**holds", "does not hold", "not run")
    return [str(sum(claim.verdict.startswith(start) for claim in claims)) for start in starts]


def results() -> str:
    found = {paper: claims() for paper, claims in PAPERS.items()}
    counts = [[paper, *tally(claims)] for paper, claims in found.items()]
    overview = table(("Paper", "Hold", "Do not hold at this scale", "Not run"), counts)
    sections = [f"## {paper}\n\n{table(HEADINGS, claims)}" for paper, claims in found.items()]
    return page("Results", INTRODUCTION, RULES, overview, *sections, AGAIN)


def headlines() -> str:
    def times(work: str, size: str) -> str:
        row = work, size
        ratio, peer = figure("speed", "", row, "times as fast"), cell("speed", "", row, "beside")
        return f"{ratio.value:.3g} x {peer}"

    def quoted(paper: str, claim: str) -> str:
        return next(found.ours for found in PAPERS[paper]() if found.claim.startswith(claim))

    held, failed, untried = tally([claim for claims in PAPERS.values() for claim in claims()])
    shown = {
        "The papers' claims": f"{held} hold, {failed} do not at this scale, and {untried} not run",
        "Fit to CIFAR-100's tree, with HypStructure (CPCC)": quoted("HypStructure", "Follows"),
        "CIFAR-100's groups from 10,000 pairs, with SpherePair (ACC)": quoted(
            "SpherePair", "The best ACC"
        ),
        "Speed of SupCon, 1,024 x 128": times("SupCon", "1,024 examples"),
        "Speed of ArcFace, 100 classes": times("ArcFace", "100 classes"),
        "Speed of all Poincaré distances": times("All Poincaré distances", "1,024 examples"),
        "Speed of SpherePair's epoch": times(
            "An epoch of SpherePair's autoencoder", "10,240 pairs"
        ),
        "Speed of the small CNN's step": times("Ten steps of the small CNN", "128 images a batch"),
        "Speed of 16 OOD baselines": times("The 16 OOD baselines", "50,000 stored points"),
        "Speed of hypercone scoring": times("Scoring with hac(k=60)", "50,000 stored points"),
    }
    return table(("What", "Measured"), list(shown.items()))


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


def with_tables(name: str, tables: Sequence[str]) -> str:
    """The page, with each table in place of the one that has its headings."""
    text = (ROOT / name).read_text(encoding="utf-8")
    for new in tables:
        old = re.search(re.escape(new.partition("\n")[0]) + r"\n(\|.*\n)*", text)[0]
        text = text.replace(old, new)
    return text


if __name__ == "__main__":
    files.write_text(ROOT / "docs" / "results.md", results())
    for name, tables in (
        ("README.md", [headlines()]),
        ("docs/accelerators.md", accelerator_tables()),
    ):
        files.write_text(ROOT / name, with_tables(name, tables))
