"""HAC_k-OOD (Vapsi, Muñoz, Thomas, Ramani and Borrajo, arXiv 2501.10209).

As in the paper, the detectors read the last ReLU features of a network trained by cross-entropy.
Every value set here is ours.
"""

from ml_collections import ConfigDict

from hyperspace_jax.configs import base


def digits() -> ConfigDict:
    """scikit-learn's digits 0 to 7, with 8 and 9 as the unfamiliar rows."""
    config = _with_detectors(base.digits())
    config.data.unfamiliar_classes = ("8", "9")
    config.epochs = 50
    config.ood.detectors = ("hac", "knn", "mahalanobis", "energy")
    return config


def vectors() -> ConfigDict:
    """An MLP on any --data, then every detector on each x_ood_NAME."""
    return _with_detectors(base.vectors())


def images() -> ConfigDict:
    """A small CNN on any --data, then every detector on each x_ood_NAME."""
    return _with_detectors(base.images())


def _with_detectors(config: ConfigDict) -> ConfigDict:
    config.model.output_relu = True
    config.ood.detectors = ("all",)
    return config


RECIPES = {"digits": digits, "vectors": vectors, "images": images}
