"""Embeds WordNet's mammals and nouns, and times the mammals beside gensim and geoopt.

`nouns` reads WordNet 3.0's data.noun, which Debian's wordnet-base installs. `speed` needs the
`benchmarks` extra.
"""

import argparse
import resource
import statistics
import time
from pathlib import Path

from benchmarks import taxonomies
from reporting import RESULTS, ROOT, machine, page

import hyperspace_jax as hx
from hyperspace_jax.io import files

RECORD = RESULTS / "graphs.json"
METHOD = """
`python experiments/graphs.py mammals`, and likewise `nouns`. Each is `hx.embed_graph` with its
defaults, but for `dim`. The data and the reconstruction metrics are those of Nickel and Kiela
(2017). The training is [ours](../../docs/hyperbolic.md#how-a-graph-is-trained). Time and memory are
those of a whole call, with its evaluation.
"""


def hypernyms(path: Path) -> list[tuple[str, str]]:
    """Each synset, named by its offset, with those that it is a kind or an instance of."""
    edges = []
    for line in path.read_text().splitlines():
        fields = line.partition("|")[0].split()
        if not line.startswith(" "):  # The licence is indented.
            edges += [
                (fields[0], fields[at + 1]) for at, f in enumerate(fields) if f in ("@", "@i")
            ]
    return edges


def embedded(graph, dim: int, seeds: int, out: Path | None = None) -> dict:
    found = {"map": [], "mean_rank": [], "seconds": []}
    for seed in range(seeds):
        start = time.perf_counter()
        points = hx.embed_graph(graph, dim=dim, seed=seed, out=out)
        for name, value in (points.results | {"seconds": time.perf_counter() - start}).items():
            found[name].append(value)
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return found | {"nodes": len(points.names), "dim": dim, "memory": memory, "machine": machine()}


def row(name: str, found: dict) -> dict[str, str]:
    return {
        "graph": f"{found['nodes']:,} {name}, {found['dim']}-D",
        "MAP, by seed": ", ".join(f"{value:.3f}" for value in found["map"]),
        "mean rank": ", ".join(f"{value:.2f}" for value in found["mean_rank"]),
        "time": f"{statistics.median(found['seconds']):,.0f} s",
        "peak memory": f"{found['memory'] / 1e9:.1f} GB",
        "on": found["machine"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("mammals", "nouns", "speed"))
    parser.add_argument("--wordnet", type=Path, default=Path("/usr/share/wordnet/data.noun"))
    flags = parser.parse_args()
    if flags.part == "nouns" and not flags.wordnet.exists():
        parser.error(f"There is no {flags.wordnet}. Install wordnet-base, or give --wordnet.")
    measure = {
        "mammals": lambda: embedded("mammals", 5, 3),
        "nouns": lambda: embedded(hypernyms(flags.wordnet), 10, 1, ROOT / "runs/nouns"),
        "speed": taxonomies.race,
    }
    found = measure[flags.part]()
    record = files.read_json(RECORD) if RECORD.exists() else {"summary": {}}
    (record if flags.part == "speed" else record["summary"])[flags.part] = found
    files.write_json(RECORD, record)
    parts = [METHOD, [row(*each) for each in record["summary"].items()]]
    parts += [taxonomies.METHOD, taxonomies.rows(record["speed"])] if "speed" in record else []
    files.write_text(RECORD.with_suffix(".md"), text := page("WordNet in the ball", *parts))
    print(text)


if __name__ == "__main__":
    main()
