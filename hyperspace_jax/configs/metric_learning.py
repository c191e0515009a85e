"""Metric learning: embeddings in which an example's neighbours are of its class, seen or not.

These recipes follow the protocol of Musgrave, Belongie and Lim (ECCV 2020), with small networks.
`--config.loss.name` chooses any other loss. The values are ours, chosen on validation data.
"""

from ml_collections import ConfigDict

from hyperspace_jax.configs import base


def digits() -> ConfigDict:
    """Trains on scikit-learn's digits 0 to 4, and retrieves 5 to 9."""
    config = base.digits()
    config.epochs = 20
    config.batch_size = 80
    config.data.test_class_fraction = 0.5
    return _with_pairs(config, per_class=16)


def vectors() -> ConfigDict:
    """A linear map of any --data, such as pretrained features, with the multi-similarity loss."""
    config = base.vectors()
    # A hidden layer fits the training classes better, and retrieves new ones worse.
    config.model.hidden = ()
    config.model.dropout = 0.0
    config.optimizer.learning_rate = 5e-4
    return _with_pairs(config, per_class=4)


def images() -> ConfigDict:
    """A small CNN on any --data, with the multi-similarity loss."""
    return _with_pairs(base.images(), per_class=4)


def _with_pairs(config: ConfigDict, *, per_class: int) -> ConfigDict:
    config.loss.name = "multi_similarity"
    config.sampler.per_class = per_class
    config.evaluation.retrieval = True
    return config


RECIPES = {"digits": digits, "vectors": vectors, "images": images}
