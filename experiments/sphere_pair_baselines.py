"""SpherePair beside its six baselines, and its sensitivity to D and λ."""

import functools
import math

from kept_runs import SEEDS, figure, trained
from reporting import data_file, report

import hyperspace_jax as hx

METHOD = """
Test ACC with K given. All methods share the network and take about 2,000 steps, however many pairs
there are. CIDEC, DCGMM and SDEC first get 1,000 steps of pretraining. An imbalanced set is the
balanced one grown tenfold, with unlinked pairs that all have one end in one class.
"""
SEARCH = """
Each method has eight trials on digits, with 5,000 pairs and a seed of their own: four values of its
options, each with the recipe's noise and weight decay and with neither. The best by the correlation
with 2,500 held-out pairs is used for the whole digits table. The best three are tried on
Fashion-MNIST, and 5,000 held-out pairs choose again. No label takes part in either choice.
"""
SENSITIVITY = """
SpherePair's test ACC with one option changed, on the balanced pairs: 5,000 on digits, with 3 seeds,
and 10,000 on Fashion-MNIST, with one. K is given. [sphere_pair.md](sphere_pair.md) has the effect
of ρ, which only the inference of K uses.
"""
OWN_OPTIONS = {
    "sphere_pair": [{"loss.reconstruction_weight": w} for w in (0.02, 0.002, 0.2, 1.0)],
    # It has no option of its own.
    "vanilla_dcc": [{"optimizer.learning_rate": rate} for rate in (3e-4, 1e-3, 3e-3, 1e-2)],
    "volmax_dcc": [{"loss.volume_weight": w} for w in (0.0, 1e-3, 1e-2, 0.1)],
    "cidec": [
        {"loss.kl_weight": kl, "loss.linked_weight": linked}
        for kl, linked in ((0.1, 0.1), (0.1, 1.0), (0.01, 1.0), (0.1, 10.0))
    ],
    "dcgmm": [{"loss.pair_weight": w} for w in (100.0, 1e3, 1e4, 1e5)],
    "sdec": [{"loss.pair_weight": w} for w in (1e-6, 1e-5, 1e-4, 1e-3)],
    "auto_embedder": [{"loss.margin": margin} for margin in (1.0, 10.0, 100.0, 1e4)],
}
PLAIN = {"augment.neighbor_noise": 0, "optimizer.weight_decay": 0}
PRETRAINED = ("cidec", "dcgmm", "sdec")
CHANGES = {
    "model.embedding_dim": (3, 9, 20, 64, 512),
    "loss.reconstruction_weight": (0.0, 0.02, 0.2, 1.0),
}
ACCURACY = "cluster_accuracy"
SEARCHING = {"pairs.validation_fraction": 0.5}


def run(name: str, loss: str, pairs: int, options: dict, seed: int, extra: int = 0) -> hx.Run:
    options = {
        "loss.name": loss,
        "clusters.count": 10,
        "pairs.count": pairs,
        "pairs.extra_unlinked": extra,
        "epochs": math.ceil(2000 * 128 / (pairs + extra)),
        "pretrain.steps": 1000 * (loss in PRETRAINED),
        "seed": seed,
        **options,
    }
    if name == "digits":
        return trained("sphere_pair:digits", name, None, options)
    return trained("sphere_pair:vectors", name, data_file(name), options)


def by_held_out_pairs(
    name: str, loss: str, pairs: int, trials: list[dict], seed: int
) -> list[dict]:
    def merit(trial: dict) -> float:
        return run(name, loss, pairs, trial | SEARCHING, seed).results["val/pair_correlation"]

    return sorted(trials, key=merit, reverse=True)


def trials(loss: str) -> list[dict]:
    return [own | shared for shared in ({}, PLAIN) for own in OWN_OPTIONS[loss]]


@functools.cache
def ranked(loss: str) -> list[dict]:
    return by_held_out_pairs("digits", loss, 5000, trials(loss), seed=100)


def digits_row(loss: str) -> dict[str, str]:
    row = {"method": loss}
    for kind, growth in (("", 0), (", imbalanced", 9)):
        for pairs in (1000, 5000, 10_000):
            runs = [
                run("digits", loss, pairs, ranked(loss)[0], seed, growth * pairs) for seed in SEEDS
            ]
            row[f"{pairs // 1000}k{kind}"] = figure(runs, ACCURACY)
    return row | {"options": described(ranked(loss)[0])}


def fashion_row(loss: str) -> dict[str, str]:
    best = by_held_out_pairs("fashion_mnist", loss, 10_000, ranked(loss)[:3], seed=0)[0]
    runs = [run("fashion_mnist", loss, 10_000, best | SEARCHING, seed=0)]
    figures = {name: figure(runs, name) for name in ("cluster_accuracy", "nmi", "ari")}
    return {"method": loss, **figures, "options": described(best)}


def sensitivity_row(option: str, value: float) -> dict[str, str]:
    # Leaving out a value that is the recipe's own lets both options share that run.
    change = {} if hx.get_config("sphere_pair:vectors")[option] == value else {option: value}
    return {
        "option": f"{option}={value}",
        "digits": figure(
            [run("digits", "sphere_pair", 5000, change, seed) for seed in SEEDS], ACCURACY
        ),
        "fashion_mnist": figure(
            [run("fashion_mnist", "sphere_pair", 10_000, change, seed=0)], ACCURACY
        ),
    }


def described(trial: dict) -> str:
    own = [
        f"{name.partition('.')[2]}={value:g}" for name, value in trial.items() if name not in PLAIN
    ]
    return ", ".join(own + ["no noise or decay"] * (PLAIN.keys() <= trial.keys()))


if __name__ == "__main__":
    changes = [(option, value) for option, values in CHANGES.items() for value in values]
    report(
        "SpherePair beside its baselines",
        *(METHOD, SEARCH),
        *("## Digits, mean ± standard deviation over 3 seeds", [*map(digits_row, OWN_OPTIONS)]),
        *("## Fashion-MNIST, 10,000 balanced pairs, one seed", [*map(fashion_row, OWN_OPTIONS)]),
        *("## Sensitivity", SENSITIVITY, [sensitivity_row(*change) for change in changes]),
    )
