"""Writes docs/results.md and the README's table from the result files. It trains nothing."""

import re
from collections.abc import Sequence

from claims import PAPERS
from reporting import ROOT, page
from result_files import cell, figure
from verdicts import RULES, Claim

from hyperspace_jax.io import files

INTRODUCTION = """
A row for each claim of [the five papers](citing.md). **None of our figures is from a paper's own
setting.** All are from small networks on one or two CPU cores, so a claim that fails here may well
hold at the paper's scale. Figures are mean ± standard deviation over seeds, and each
setting links to its method and its full table.

Two more pages go beyond the papers: [every loss before every
judge](../experiments/results/every_judge.md), which ends with what to pick for which job, and
[speed beside the peers](../experiments/results/speed.md).
"""
AGAIN = """
## Making the figures again

Each command writes its file in `experiments/results`, and reads [these data
files](data.md#the-data-of-the-results). Finished runs are kept in `runs/`, so a command can be
stopped and repeated. Another CPU or JAX version rounds differently, so the last digits may
differ. `python experiments/results_page.py` then writes this page and the
README's table.

## At full scale

```text
python experiments/full_scale.py    # Ten minutes' worth. Repeat it until its status is 0.
```

This trains each paper's CIFAR-100 recipe on one GPU, then three baselines, and writes
`experiments/results/full_scale.md`. Each piece saves its step before its time is up. With no
network, give `--data cifar100.npz --unfamiliar`. It has been stopped and resumed on a CPU, but has
never run on a GPU, or to its end.
"""
HEADINGS = ("Claim", "The paper", "Ours", "Our setting", "Command", "Verdict")


def table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """These cells are our own Markdown, so they are not escaped."""
    return "".join(f"| {' | '.join(row)} |\n" for row in (headings, ["---"] * len(headings), *rows))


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
    rows = {
        "The papers' claims": f"{held} hold, {failed} do not at this scale, and {untried} not run",
        "Fit to CIFAR-100's tree, with HypStructure (CPCC)": quoted("HypStructure", "Follows"),
        "CIFAR-100's groups from 10,000 pairs, with SpherePair (ACC)": quoted(
            "SpherePair", "The best ACC"
        ),
        "Speed of SupCon, 1,024 x 128": times("SupCon", "1,024 rows"),
        "Speed of ArcFace, 100 classes": times("ArcFace", "100 classes"),
        "Speed of all Poincaré distances": times("All Poincaré distances", "1,024 rows"),
        "Speed of SpherePair's epoch": times(
            "An epoch of SpherePair's autoencoder", "10,240 pairs"
        ),
        "Speed of the small CNN's step": times("Ten steps of the small CNN", "128 rows a batch"),
        "Speed of the 16 OOD baselines": times("The 16 OOD baselines", "50,000 stored rows"),
        "Speed of hypercone scoring": times("Scoring with hac(k=60)", "50,000 stored rows"),
    }
    return table(("What", "Measured"), list(rows.items()))


def readme() -> str:
    text = (ROOT / "README.md").read_text(encoding="utf-8")
    return re.sub(r"\| What \| Measured \|\n(\|.*\n)+", lambda _: headlines(), text)


if __name__ == "__main__":
    files.write_text(ROOT / "docs" / "results.md", results())
    files.write_text(ROOT / "README.md", readme())
