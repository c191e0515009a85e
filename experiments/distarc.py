"""DistArc beside cross-entropy: a wide search, fine-tuning, text and audio."""

import functools
import itertools

import losses
import numpy as np
from kept_runs import figure, trained, tuned
from reporting import data_file, report
from trials import CLOSE, SPREAD, described, trials

METHOD = """
Results are on test examples, as mean ± standard deviation over 3 seeds. Validation accuracy at the
first seed makes every choice. The ECE is after temperature scaling.
"""
SEARCH = """
## A wider search

On `cifar100_features`, with the MLP of [losses.md](losses.md). DistArc tries every form, radii and
λ of the grid below. The best then takes each further change that raises validation accuracy, in
turn. That is 28 trials, where cross-entropy keeps its eight.
"""
FINE_TUNING = """
## Fine-tuning a backbone's last block

`timm/resnet18.a1_in1k` on CIFAR-100 at 64 pixels, with all but `layer4.1` frozen and a projection
to 128 dimensions: 10,000 training and 2,500 validation images, 4 epochs, and flips. Each loss has
four trials. DistArc's are the paper's options and the wider search's, at two learning rates.
"""
OTHER_INPUTS = """
## Text and audio

CLINC150's sentence embeddings go through the `vectors` recipe, and the spoken digits' log-mel
images through `images`. Each loss has its eight trials.
"""
PAPER = tuple(10.0 * sphere for sphere in range(1, 11))
GRID = {
    "loss.form": ("paper", "softmax"),
    "loss.radii": (PAPER, SPREAD, CLOSE),
    "loss.distance_weight": (0.005, 0.05, 0.5),
}
CHANGES = (
    {"loss.resultant_weight": 0.1},
    {"loss.scale": 4.0},
    {"loss.scale": 12.0},
    {"loss.margin": 0.1},
    {"loss.margin_reward": 0.1},
    {"loss.learn_radii": True},
    {"model.output_scale": 4.0},
    {"model.output_scale": 0.25},
    {"optimizer.learning_rate": 6e-3},
    {"optimizer.weight_decay": 0.1},
)
LAST_BLOCK = {
    "model.name": "resnet18",
    "model.pretrained": "timm/resnet18.a1_in1k",
    "model.input_size": 64,
    "model.frozen": ("conv1", "bn1", "layer[123]", "layer4.0"),
    "data.validation_fraction": 0.2,
    "augment.flip": True,
    "epochs": 4,
}
BOTH = ("cross_entropy", "distarc")


def compared(setting: str, train, candidates: list[dict]) -> dict[str, str]:
    best, runs = tuned(train, candidates)
    names = ("accuracy", "accuracy_by_angle", "ece/scaled")
    figures = {name: figure(runs, name) if name in runs[0].results else "" for name in names}
    return {"setting": setting, "loss": best["loss.name"], **figures, "options": described(best)}


@functools.cache
def searched(dim: int) -> tuple[dict, dict[tuple, float]]:
    """The best options, and the validation accuracy at each point of the grid."""

    def merit(options: dict) -> float:
        return losses.run("cifar100_features", dim, options | {"seed": 0}).results["val/accuracy"]

    def at(values: tuple) -> dict:
        far = {"model.output_scale": 10.0} if PAPER in values else {}
        return {"loss.name": "distarc", **dict(zip(GRID, values, strict=True)), **far}

    grid = {values: merit(at(values)) for values in itertools.product(*GRID.values())}
    best = at(max(grid, key=grid.get))
    for change in CHANGES:
        best = max(best, best | change, key=merit)
    return best, grid


def search_rows(dim: int) -> list[dict[str, str]]:
    train = functools.partial(losses.run, "cifar100_features", dim)
    choices = trials("cross_entropy"), [searched(dim)[0]]
    return [compared(f"D={dim}", train, candidates) for candidates in choices]


def grid_rows() -> list[dict[str, str]]:
    forms, radii, weights = GRID.values()
    return [
        {
            "options": described({"form": form, "radii": spheres}),
            **{
                f"D={dim}, λ={weight}": f"{searched(dim)[1][form, spheres, weight]:.1%}"
                for dim in (2, 128)
                for weight in weights
            },
        }
        for form, spheres in itertools.product(forms, radii)
    ]


def fine_tuning_rows() -> list[dict[str, str]]:
    with np.load(data_file("cifar100")) as whole:
        data = {f"{part}_train": whole[f"{part}_train"][:12_500] for part in "xy"}
        data |= {f"{part}_test": whole[f"{part}_test"] for part in "xy"}

    def train(options: dict):
        return trained("virtual_softmax:vectors", "cifar100_part", data, LAST_BLOCK | options)

    rate = "optimizer.learning_rate"
    own = {"loss.name": "distarc", "model.output_scale": 10.0}, searched(128)[0]
    choices = (
        [{"loss.name": "cross_entropy", rate: value} for value in (5e-4, 1e-3, 2e-3, 4e-3)],
        [options | {rate: value} for options in own for value in (1e-3, 4e-3)],
    )
    return [compared("last block", train, candidates) for candidates in choices]


def other_rows(name: str, recipe: str) -> list[dict[str, str]]:
    train = functools.partial(trained, f"virtual_softmax:{recipe}", name, data_file(name))
    return [compared(name, train, trials(loss)) for loss in BOTH]


if __name__ == "__main__":
    report(
        "DistArc beside cross-entropy",
        METHOD,
        *(SEARCH, [*search_rows(2), *search_rows(128)]),
        *("Validation accuracy on the grid, at one seed:", grid_rows()),
        *(FINE_TUNING, fine_tuning_rows()),
        *(OTHER_INPUTS, other_rows("clinc150", "vectors") + other_rows("spoken_digits", "images")),
    )
