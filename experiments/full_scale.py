"""Trains each paper's CIFAR-100 recipe, then three baselines, on one GPU, a piece at a time.

Repeat the command until it exits with status 0; 75 means that there is more to do. Any
`--config.NAME=VALUE` goes to every run, whose results then stay out of `results/full_scale.md`.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

from reporting import ROOT, data_file, page, report

from hyperspace_jax.evaluation import summary
from hyperspace_jax.io import files

METHOD = """
Each paper's CIFAR-100 recipe as it ships, at one seed. SpherePair takes `cifar100_features`, which
are not its paper's features. AUROC is the mean over the OOD sets.
"""
RUNS = {
    "sphere_pair": "sphere_pair:cifar100_20",
    "virtual_softmax": "virtual_softmax:cifar100",
    "hac_ood": "hac_ood:cifar100_resnet18",
    "distarc": "distarc:cifar100",
    "hypstructure": "hypstructure:cifar100",
    "virtual_softmax_baseline": "virtual_softmax:cifar100 --config.loss.name=cross_entropy",
    "distarc_baseline": "distarc:cifar100 --config.loss.name=cross_entropy",
    "hypstructure_baseline": "hypstructure:cifar100 --config.tree_loss.name=none",
}
FIGURES = ("accuracy", "ece/scaled", "coarse_accuracy", "cpcc/poincare", "delta_rel/poincare")
UNFINISHED = 75
_SECONDS_TO_SAVE = 30


def command(name: str, flags: argparse.Namespace) -> list[str]:
    words = [sys.executable, "-m", "hyperspace_jax", "train", "--config", *RUNS[name].split()]
    words += [f"--workdir={flags.workdir / name}", "--config.num_devices=1"]
    if name == "sphere_pair":
        return [*words, f"--data={data_file('cifar100_features')}"]
    if flags.ood_sets is not None and name.startswith(("hac_ood", "hypstructure")):
        words.append(f"--config.ood.sets=[{','.join(flags.ood_sets)}]")
    return [*words, f"--data={flags.data}"] if flags.data else words


def finishes(words: list[str], deadline: float) -> bool:
    """At the deadline, SIGTERM has the run save its step and stop."""
    if time.monotonic() >= deadline:
        return False
    with subprocess.Popen(words) as process:
        try:
            status = process.wait(deadline - time.monotonic())
        except subprocess.TimeoutExpired:
            process.terminate()
            return False
    if status:
        raise SystemExit(status)
    return True


def row(folder: Path) -> dict[str, str]:
    results = files.read_json(folder / "results.json")
    names = (name for name in (*FIGURES, "cluster_accuracy", "nmi") if name in results)
    detected = {
        f"{found['detector']} AUROC": found["AUROC"]
        for found in summary.of_detectors(results)
        if found["detector"] in ("hac", "knn", "ssd") and "AUROC" in found
    }
    return {"run": folder.name, **{n: summary.show(n, [results[n]]) for n in names}, **detected}


def main() -> int:
    start, parser = time.monotonic(), argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10, help="the length of this piece")
    parser.add_argument("--workdir", type=Path, default=ROOT / "runs" / "full_scale")
    parser.add_argument("--only", nargs="+", choices=RUNS, default=list(RUNS), metavar="RUN")
    parser.add_argument("--data", help="CIFAR-100 as an .npz file, in place of TFDS's")
    parser.add_argument("--ood-sets", nargs="*", help="in place of the papers' sets; may be none")
    flags, overrides = parser.parse_known_args()
    if flags.minutes < 1:
        parser.error("--minutes must be at least 1, to leave time for starting and saving.")
    deadline = start + 60 * flags.minutes - _SECONDS_TO_SAVE
    commands = {name: [*command(name, flags), *overrides] for name in flags.only}
    for name, words in commands.items():
        is_finished = (flags.workdir / name / "results.json").exists()
        if not is_finished and not finishes(words, deadline):
            print(f"{name} is not finished. Run the same command again.")
            return UNFINISHED
    rows = [row(flags.workdir / name) for name in flags.only]
    if overrides or flags.ood_sets is not None or len(rows) < len(RUNS):
        print(page("Not the whole of the papers' settings", rows))
    else:
        report("CIFAR-100 at full scale", METHOD, rows)
    return 0


if __name__ == "__main__":
    sys.exit(main())
