"""One host's program for the tests of many hosts: a short run for each paper, and a sweep."""

from pathlib import Path

import jax.numpy as jnp

import hyperspace_jax as hx
from hyperspace_jax.data.images import Images
from tests.helpers import PAIR_TINY, TINY, blobs

EACH_STEP = {"num_devices": None, "logging.every_steps": 1, "logging.validate_every_epochs": 9}
EACH_STEP |= {"epochs": 3, "optimizer.name": "sgd", "augment.noise": 0.1, "checkpoint.keep": 9}
EACH_STEP |= {"optimizer.learning_rate": 0.003}
OOD_SETS = {"x_ood_far": 9 + blobs(seed=1)["x_test"][:13]}
RUNS = {
    "distarc": {"augment.crop_area": 0.5, "augment.flip": True, "model.channels": (4,)},
    "virtual_softmax": {"checkpoint.every_steps": 8},
    "hypstructure": {"loss.name": "supcon", "evaluation.probes": False},
    "sphere_pair": {"pairs.count": 108, "clusters.count": 3},
    "hac_ood": {"ood.detectors": "energy", "ood.keep": 0.5},
}


def pulled(embeddings, weights, labels):
    pull = jnp.sum((embeddings - weights[labels]) ** 2, axis=-1)
    return hx.losses.cross_entropy(embeddings, weights, labels) + 0.01 * pull


def config(paper, shards=1):
    chosen = (PAIR_TINY if paper == "sphere_pair" else TINY) | EACH_STEP | RUNS[paper]
    chosen |= {} if paper in ("sphere_pair", "hypstructure") else {"head.shards": shards}
    return hx.get_config(f"{paper}:{'images' if paper == 'distarc' else 'vectors'}", chosen)


def main(folder, photos, papers, shards=1):
    for paper in papers:
        data = photos if paper == "distarc" else blobs() | OOD_SETS
        tree = hx.LabelTree.from_paths(["a/0", "a/1", "b/2"], range(3))
        given = {"tree": tree} if paper == "hypstructure" else {}
        hx.train(config(paper, shards), folder / paper, data=data, **given)
    grid = {"loss.name": ["tests.pod:pulled"]}
    if len(papers) > 1:
        hx.sweep(config("virtual_softmax", shards), folder / "sweep", grid=grid, data=blobs())


def on_one_of_two_hosts(folder, photos, papers):
    cropped, read = [], Images.read_crops
    Images.read_crops = lambda self, *rest: cropped.append(len(self)) or read(self, *rest)
    main(Path(folder), photos, papers, shards=4)
    print(max(cropped, default=0))
