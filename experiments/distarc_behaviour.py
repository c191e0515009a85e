"""Whether DistArc converges faster than cross-entropy, is surer, and differs by McNemar's test."""

import losses
import numpy as np
from kept_runs import SEEDS, figure
from reporting import data_file, report

import hyperspace_jax as hx
from hyperspace_jax.evaluation import summary

METHOD = """
On `cifar100_features` at 128 dimensions, with the network and the chosen trials of
[losses.md](losses.md). Results are mean ± standard deviation over 3 seeds. "After 2 epochs" is the
validation accuracy a quarter of the way through. Confidence is the mean probability of the right
answers on the test examples, before temperature scaling. McNemar's test pairs the two runs of a
seed.
"""
DATA = "cifar100_features"


def main() -> None:
    with np.load(data_file(DATA)) as data:
        x, y = data["x_test"], data["y_test"]
    rows, are_right = [], {}
    for loss in ("cross_entropy", "distarc"):
        options = losses.chosen(loss) | {"logging.validate_every_epochs": 2}
        runs = [losses.run(DATA, 128, options | {"seed": seed}) for seed in SEEDS]
        are_right[loss] = [run.predict(x) == y for run in runs]
        early = [
            next(r["val/accuracy"] for r in run.history if "val/accuracy" in r) for run in runs
        ]
        sure = [
            float(run._predictor.predictions(run.embed(x)).confidence[right].mean())
            for run, right in zip(runs, are_right[loss], strict=True)
        ]
        rows.append(
            {
                "loss": loss,
                "accuracy": figure(runs, "accuracy"),
                "after 2 epochs": summary.show("accuracy", early),
                "confidence": summary.show("confidence", sure),
            }
        )
    tests = [hx.metrics.mcnemar(*pair) for pair in zip(*are_right.values(), strict=True)]
    differences = {
        "split": "test",
        "only cross_entropy is right": ", ".join(str(test.only_first) for test in tests),
        "only distarc is right": ", ".join(str(test.only_second) for test in tests),
        "χ²": summary.show("χ²", [test.chi_squared for test in tests]),
    }
    report("How DistArc learns", METHOD, rows, "## McNemar's test", [differences])


if __name__ == "__main__":
    main()
