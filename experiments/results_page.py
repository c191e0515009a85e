"""Writes docs/results.md, and the tables that other pages quote, from `experiments/results`.

It first takes in each finished sweep of `experiments/sweeps` that the folder of runs holds under
its file's name, and the outputs of `hyperspace ood` in `ood_DATA`. It trains nothing.
"""

import argparse
import json
import re
import statistics
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import headlines
from reporting import RESULTS, ROOT, page, table

from hyperspace_jax.evaluation import summary
from hyperspace_jax.evaluation.detection import parts_of
from hyperspace_jax.io import files
from hyperspace_jax.registry.values import as_flag
from hyperspace_jax.sweeps import records
from hyperspace_jax.sweeps.seeds import Seeds

SWEEPS = ROOT / "experiments" / "sweeps"
CLAIMS = tomllib.loads((ROOT / "experiments" / "claims.toml").read_text(encoding="utf-8"))
VERDICTS = SUPPORTED, INCONCLUSIVE, CONTRADICTED, NOT_RUN = (
    "supported",
    "inconclusive",
    "contradicted at this scale",
    "not run",
)


class Finding(NamedTuple):
    ours: str
    verdict: str


def is_whole(path: Path, tables: Sequence[records.Table]) -> bool:
    """After `--table`, a folder has only a part of what the sweep's page shows."""
    asked = tomllib.loads(path.read_text(encoding="utf-8")).get("tables", ["summary"])
    return set(asked) <= {each.name for each in tables if each.is_finished}


def take_in_sweep(path: Path, workdir: Path, tables: Sequence[records.Table]) -> None:
    """Its page is the file's leading comment and the sweep's own tables."""
    comment = re.match(r"(#.*\n)+", path.read_text(encoding="utf-8"))[0]
    title, _, method = re.sub(r"(?m)^# ?", "", comment).partition("\n")
    first = tables[0].finals[0].run
    jax_version = files.read_json(workdir / first / "run.json")["versions"]["jax"]
    command = f"hyperspace sweep {path.relative_to(ROOT)} --workdir runs/{path.stem}"
    origin = f"`{command}`, with JAX {jax_version}."
    shown = (workdir / "summary.md").read_text(encoding="utf-8")
    files.write_text(RESULTS / f"{path.stem}.md", page(title, origin, method, shown))
    by_seed = {
        seeds.table.name: {
            ", ".join(map(as_flag, labels.values())): {n: seeds.of(row, n) for n in seeds.shown}
            for row, labels in enumerate(seeds.table.labels)
        }
        for seeds in map(Seeds, tables)
    }
    store(path.stem, by_seed)


def take_in_detectors(runs: Path) -> None:
    parts, by_set = [], {}
    for data in CLAIMS["ood"]["data"]:
        results = files.read_json(runs / f"ood_{data}" / "results.json")
        parts += [f"## {data}", summary.of_detectors(results)]
        for key in (key for key in results if key.endswith("/auroc")):
            row = by_set.setdefault(data, {}).setdefault(parts_of(key)[0], {"ood/auroc": []})
            row["ood/auroc"].append(results[key])
    text = page("Every detector, side by side", CLAIMS["ood"]["method"], *parts)
    files.write_text(RESULTS / "ood.md", text)
    store("ood", by_set)


def store(name: str, tables: Mapping[str, Mapping[str, Any]]) -> None:
    """By table, row and metric, the value of each seed or OOD set. A row takes one line."""
    text = json.dumps(json.loads(json.dumps(tables), parse_float=lambda x: round(float(x), 6)))
    files.write_text(RESULTS / f"{name}.json", re.sub(r"(}+,) ", "\\1\n", text) + "\n")


def compared(
    metric: str,
    own: Sequence[float],
    rivals: Mapping[str, Sequence[float]],
    *,
    lower: bool = False,
    tolerance: float = 0.0,
) -> Finding:
    """It shows the best rival, and any other that is not clearly beaten."""
    sign, unit = -1 if lower else 1, 100 if summary.is_rate(metric) else 1
    digits, percent = (1, "%") if unit == 100 else (3, "")
    bounds, shown = [], []
    best = max(rivals, key=lambda name: sign * statistics.fmean(rivals[name]))
    for name, rival in rivals.items():
        differences = [a - b for a, b in zip(own, rival, strict=True)]
        mean, half = statistics.fmean(differences), summary.interval(differences)
        bounds.append((sign * mean - half + tolerance, sign * mean + half + tolerance))
        if name == best or bounds[-1][0] <= 0:
            low, high = (f"{unit * (mean + side * half):+.{digits}f}" for side in (-1, 1))
            theirs = f"{unit * statistics.fmean(rival):.{digits}f}{percent}"
            shown.append(f"{theirs} for {name} [{low}, {high}]")
    ours = f"{unit * statistics.fmean(own):.{digits}f}{percent}, against {'; '.join(shown)}"
    if any(high < 0 for _, high in bounds):
        return Finding(ours, CONTRADICTED)
    return Finding(ours, SUPPORTED if all(low > 0 for low, _ in bounds) else INCONCLUSIVE)


def within(values: Sequence[float], least: float, most: float, unit: str = "") -> Finding:
    inside = [least <= value <= most for value in values]
    span = " to ".join(dict.fromkeys(f"{pick(values):,.4g}" for pick in (min, max)))
    verdict = SUPPORTED if all(inside) else INCONCLUSIVE if any(inside) else CONTRADICTED
    return Finding(f"{span} {unit}".strip(), verdict)


def predicted_within(
    by_metric: Sequence[Sequence[float]], least: float, most: float, unit: str
) -> Finding:
    """Another seed or machine is one more draw, so its whole 95% interval must be in range."""
    found = within([value for values in by_metric for value in values], least, most, unit)
    for values in by_metric:
        mean, half = statistics.fmean(values), summary.interval(values) * (len(values) + 1) ** 0.5
        if found.verdict == SUPPORTED and not least <= mean - half <= mean + half <= most:
            return found._replace(verdict=INCONCLUSIVE)
    return found


def finding(claim: Mapping[str, Any]) -> Finding:
    """The keys of a claim are explained in claims.toml."""
    if "needs" in claim:
        return Finding(f"It needs {claim['needs']}", NOT_RUN)
    if "benchmark" in claim:
        heading, *row, column = claim["benchmark"]
        values = headlines.with_range(heading, tuple(row), column)
        return within(values, *claim["within"], claim["unit"])
    rows = files.read_json(RESULTS / f"{claim['source']}.json")[claim["table"]]
    own, metric = rows[claim["row"]], claim["metric"]
    if "within" in claim:
        by_metric = [own[name] for name in (metric, *claim.get("and", ()))]
        return predicted_within(by_metric, *claim["within"], claim.get("unit", ""))
    if "against_metrics" in claim:
        rivals = {name: own[key] for name, key in claim["against_metrics"].items()}
    else:
        others = claim.get("against", [name for name in rows if name != claim["row"]])
        rivals = {name: rows[name][metric] for name in others}
    rule = {name: claim[name] for name in ("lower", "tolerance") if name in claim}
    return compared(metric, own[metric], rivals, **rule)


def row_of(claim: Mapping[str, Any]) -> list[str]:
    ours, verdict = finding(claim)
    if verdict == NOT_RUN:
        setting = f"[The paper's](../experiments/sweeps/{claim['source']}.toml)"
    else:
        setting = f"[{claim['setting']}](../experiments/results/{claim['source']}.md)"
    shown = f"**{verdict}**" if verdict == SUPPORTED else verdict
    return [claim["claim"], claim["paper"], ours, setting, shown]


def tally(claims: Sequence[Mapping[str, Any]]) -> list[str]:
    return [str([finding(claim).verdict for claim in claims].count(kind)) for kind in VERDICTS]


def reproduced_table(root: str) -> str:
    """Published figures beside ours. `root` leads from the page to the repository's top."""
    rows = []
    for entry in CLAIMS["reproduced"]:
        name = entry["source"]
        found = files.read_json(RESULTS / f"{name}.json")[entry["table"]]
        ours = "; ".join(summary.show(metric, found[row][metric]) for row, metric in entry["cells"])
        command = f"hyperspace sweep experiments/sweeps/{name}.toml --workdir runs/{name}"
        command += "" if entry["table"] == "summary" else f" --table {entry['table']}"
        what = f"[{entry['what']}]({root}experiments/results/{name}.md)"
        rows.append([what, entry["published"], ours, f"`{entry.get('command', command)}`"])
    return table(("Reproduced", "Published", "Ours", "Command"), rows)


def results() -> str:
    papers, text = CLAIMS["papers"], CLAIMS["page"]
    advice = [f"**{name}.** {paper['advice']}" for name, paper in papers.items()]
    counts = [[name, *tally(paper["claims"])] for name, paper in papers.items()]
    overview = table(("Paper", *map(str.capitalize, VERDICTS)), counts)
    headings = ("Claim", "The paper", "Ours", "Our setting", "Verdict")
    sections = [
        f"## {name}\n\n{table(headings, [row_of(claim) for claim in paper['claims']])}"
        for name, paper in papers.items()
    ]
    start = text["reproduced"], reproduced_table("../"), text["start"]
    return page("Results", *start, *advice, text["rules"], overview, *sections, text["end"])


def readme_table() -> str:
    claims = [claim for paper in CLAIMS["papers"].values() for claim in paper["claims"]]
    counts = ", ".join(map(" ".join, zip(tally(claims), VERDICTS, strict=True)))
    quoted = [
        (claim["headline"], re.sub(r" \[.*?\]", "", finding(claim).ours))
        for claim in claims
        if "headline" in claim
    ]
    return table(
        ("What", "Measured"), [("The papers' claims", counts), *quoted, *headlines.speeds()]
    )


def with_tables(name: str, tables: Sequence[str]) -> str:
    """The page, with each table in place of the one that has its headings."""
    text = (ROOT / name).read_text(encoding="utf-8")
    for new in tables:
        old = re.search(re.escape(new.partition("\n")[0]) + r"\n(\|.*\n)*", text)[0]
        text = text.replace(old, new)
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="?", type=Path, default=ROOT / "runs", help="default: runs")
    runs = parser.parse_args().runs
    for path in sorted(SWEEPS.glob("*.toml")):
        tables = records.load(runs / path.stem)
        if is_whole(path, tables):
            take_in_sweep(path, runs / path.stem, tables)
    if all((runs / f"ood_{data}" / "results.json").exists() for data in CLAIMS["ood"]["data"]):
        take_in_detectors(runs)
    files.write_text(ROOT / "docs" / "results.md", results())
    quoting = {
        "README.md": [reproduced_table(""), readme_table()],
        "docs/accelerators.md": headlines.accelerator_tables(),
    }
    for name, tables in quoting.items():
        files.write_text(ROOT / name, with_tables(name, tables))


if __name__ == "__main__":
    main()
