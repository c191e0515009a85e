"""Every loss on labels, tuned alike, at 2 and at 128 dimensions."""

import functools

import result_files
from kept_runs import figure, trained, tuned
from reporting import data_file, report
from trials import OWN, described, trials

METHOD = """
Test accuracy, as mean ± standard deviation over 3 seeds. Every loss trains the same MLP (256, 128,
D; no dropout) with AdamW for 8 epochs at batch 256. Each gets the eight trials in
`experiments/trials.py`, the first of which is its default. Validation accuracy at the first seed
chooses among them, separately for each column. DistArc predicts by distance, as in its paper.
"""
NETWORK = {"epochs": 8, "batch_size": 256, "model.hidden": (256, 128), "model.dropout": 0.0}
COLUMNS = [(name, dim) for name in ("cifar100_features", "fashion_mnist") for dim in (2, 128)]


def run(name: str, dim: int, options: dict):
    options = NETWORK | {"model.embedding_dim": dim} | options
    return trained("virtual_softmax:vectors", name, data_file(name), options)


def chosen(loss: str) -> dict:
    """The trial that this script's result file names for CIFAR-100 at 128 dimensions."""
    named = result_files.cell("losses", "The chosen trials", loss, "cifar100_features, D=128")
    return next(trial for trial in trials(loss) if described(trial) == named)


def main() -> None:
    accuracies, choices = ({loss: {"loss": loss} for loss in OWN} for _ in range(2))
    for name, dim in COLUMNS:
        for loss in OWN:
            best, runs = tuned(functools.partial(run, name, dim), trials(loss))
            accuracies[loss][f"{name}, D={dim}"] = figure(runs, "accuracy")
            choices[loss][f"{name}, D={dim}"] = described(best)
    tables = [*accuracies.values()], "## The chosen trials", [*choices.values()]
    report("Every loss, tuned alike", METHOD, *tables)


if __name__ == "__main__":
    main()
