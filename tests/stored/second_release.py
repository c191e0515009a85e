"""The calls with which release f1d262e wrote the folder of that name. Tests repeat them."""

import numpy as np
import pandas as pd

import hyperspace_jax as hx
from tests import own_parts
from tests.helpers import PAIR_TINY, blobs, tiny_config

DATA = blobs(("cat", "dog", "owl")) | {"x_ood_far": np.random.default_rng(0).normal(size=(20, 6))}
TABLE = pd.DataFrame(DATA["x_train"], columns=list("abcdef")).assign(kind=DATA["y_train"])
TREE = hx.LabelTree.from_paths(["pet/cat", "pet/dog", "wild/owl"], ["cat", "dog", "owl"])
GRID = {"loss.name": ["distarc", "cross_entropy"]}


def doubled(embeddings, weights, labels, *, factor=2.0):
    return factor * hx.losses.cross_entropy(embeddings, weights, labels)


def own(folder):
    """Every kind of part that a user can register, on a table."""
    hx.register_loss("doubled", doubled)
    hx.register_augmentation("mask", own_parts.mask)
    hx.register_evaluator("norms", own_parts.norms)
    hx.register_regularizer("short", lambda embeddings, labels: (embeddings**2).mean())
    options = {"loss.name": "doubled", "augment.name": "mask", "optimizer.ema": 0.9}
    options |= {"regularizers": ["short(weight=0.01)", "center"], "evaluation.extra": ["norms"]}
    options |= {"data.label_column": "kind", "checkpoint.every_steps": 60}
    return hx.train(own_parts.config(options, own_parts.Net), folder, data=TABLE)


def detecting(folder, detectors=("knn(k=3)", "hac")):
    """Stopped early, with plots, and with a value of its recipe that has no effect."""
    options = {"tree.curvature": 1.0, "batch_size": 32, "logging.validate_every_epochs": 1}
    options |= {"early_stopping.patience": 2, "checkpoint.keep": 1, "logging.plots": True}
    options |= {"tree_loss.cpcc_weight": 0.7}  # The recipe's, in that release.
    options |= {"ood.detectors": detectors, "data.validation_fraction": 0.2}
    return hx.train(tiny_config(options, "hypstructure:vectors"), folder, data=DATA, tree=TREE)


def tuned(folder, start):
    options = {"init_from": start, "loss.name": "normface", "epochs": 2}
    return hx.train(tiny_config(options | {"checkpoint.every_steps": 7}), folder, data=DATA)


def images(folder, photos):
    options = {"epochs": 2, "batch_size": 4, "checkpoint.every_steps": 6, "data.image_size": 4}
    return hx.train(tiny_config(options), folder, data=photos)


def pairs(folder):
    options = PAIR_TINY | {"pairs.count": 99, "epochs": 4, "checkpoint.every_steps": 20}
    options |= {"pretrain.steps": 5, "model.hidden": ()}
    return hx.train(hx.get_config("sphere_pair:vectors", options), folder, data=DATA)


def sweep(folder, seeds=(0, 1)):
    config = tiny_config({"epochs": 1, "checkpoint.keep": 1})
    return hx.sweep(config, folder, grid=GRID, seeds=seeds, data=DATA)


def compared(folder):
    return hx.compare_detectors(DATA, folder, detectors=["energy"], keep=0.9)
