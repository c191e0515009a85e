"""DistArc (Chiranjeev et al., "HyperSpaceX", ECCV 2024).

Loss options that a recipe does not set are the paper's. Every value set here is ours, chosen on
validation data.
"""

from ml_collections import ConfigDict

from hyperspace_jax.configs import base


def digits() -> ConfigDict:
    """scikit-learn's digits in 2-D, where the spheres can be seen."""
    config = base.get_config()
    config.data.name = "digits"
    config.data.standardize = "global"
    config.epochs = 300
    config.augment.noise = 0.4
    config.model.embedding_dim = 2
    config.model.output_scale = 10.0
    config.loss.name = "distarc"
    config.optimizer.learning_rate = 3e-3
    config.logging.validate_every_epochs = 10
    return config


def vectors() -> ConfigDict:
    """An MLP on any --data."""
    config = base.get_config()
    config.model.output_scale = 10.0
    config.loss.name = "distarc"
    return config


def images() -> ConfigDict:
    """A small CNN on any --data."""
    config = base.get_config()
    config.model.name = "cnn"
    config.model.output_scale = 10.0
    config.loss.name = "distarc"
    return config


RECIPES = {"digits": digits, "vectors": vectors, "images": images}
