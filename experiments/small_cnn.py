"""Virtual Softmax and DistArc beside cross-entropy, with the small CNN on real images."""

import numpy as np
from kept_runs import SEEDS, figure, trained
from reporting import data_file, report

import hyperspace_jax as hx
from hyperspace_jax.evaluation import summary
from hyperspace_jax.ood.passes import class_sums

METHOD = """
The `images` recipes as they ship: two convolutions and an MLP for 10 epochs, with no augmentation
and no tuning for the data set. Results are on the 10,000 test images, as mean ± standard deviation
over 3 seeds. The last two are mean cosines over all pairs of test embeddings.
"""
RECIPES = {
    "cross_entropy": ("virtual_softmax:images", {"loss.name": "cross_entropy"}),
    "virtual_softmax": ("virtual_softmax:images", {}),
    "distarc": ("distarc:images", {}),
}
DATA = ("mnist", "fashion_mnist", "cifar100")


def mean_cosines(embeddings: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """Within and between classes. A sum of unit vectors has all their cosines in its square."""
    unit, sizes = np.asarray(hx.geometry.sphere.normalize(embeddings), float), np.bincount(labels)
    sums = class_sums(unit, labels, len(sizes))
    own, everything = np.sum(sums**2), np.sum(sums.sum(axis=0) ** 2)
    rows, pairs = len(labels), np.sum(sizes**2)
    return (own - rows) / (pairs - rows), (everything - own) / (rows**2 - pairs)


def row(name: str, loss: str) -> dict[str, str]:
    recipe, options = RECIPES[loss]
    runs = [trained(recipe, name, data_file(name), options | {"seed": seed}) for seed in SEEDS]
    with np.load(data_file(name)) as data:
        cosines = [mean_cosines(run.embed(data["x_test"]), data["y_test"]) for run in runs]
    columns = zip(("within a class", "between classes"), np.transpose(cosines), strict=True)
    shown = {column: summary.show(column, values.tolist()) for column, values in columns}
    return {"data": name, "loss": loss, "accuracy": figure(runs, "accuracy"), **shown}


if __name__ == "__main__":
    report("The small CNN", METHOD, [row(name, loss) for name in DATA for loss in RECIPES])
