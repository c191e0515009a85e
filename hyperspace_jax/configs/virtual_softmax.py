"""Virtual Softmax (Chen, Deng and Shen, NeurIPS 2018).

The loss has no options. It already acts as a decay on weights and features, so these recipes use
no weight decay. `--config.loss.name=cross_entropy` gives the paper's baseline.
"""

from ml_collections import ConfigDict

from hyperspace_jax.configs import base


def digits() -> ConfigDict:
    """scikit-learn's digits in 2-D, like the paper's plot of MNIST."""
    config = base.digits()
    config.model.embedding_dim = 2
    config.loss.name = "virtual_softmax"
    return config


def vectors() -> ConfigDict:
    """An MLP on any --data."""
    config = base.vectors()
    config.loss.name = "virtual_softmax"
    return config


def images() -> ConfigDict:
    """A small CNN on any --data."""
    config = base.images()
    config.loss.name = "virtual_softmax"
    return config


RECIPES = {"digits": digits, "vectors": vectors, "images": images}
