"""DistArc (Chiranjeev et al., "HyperSpaceX", ECCV 2024).

Loss options that a recipe does not set are the paper's. Every value set here is ours, chosen on
validation data.
"""

from ml_collections import ConfigDict

from hyperspace_jax.configs import base


def digits() -> ConfigDict:
    """scikit-learn's digits in 2-D, where the paper's ten spheres can be seen."""
    config = base.digits()
    config.epochs = 400
    config.model.embedding_dim = 2
    config.model.output_scale = 10.0  # Brings the outer spheres within reach.
    # At the paper's 1, the cos φ term holds each class visibly inside its sphere.
    config.loss = {"name": "distarc", "resultant_weight": 0.1}
    config.optimizer.learning_rate = 0.01
    return config


def vectors() -> ConfigDict:
    """An MLP on any --data, with ten close spheres."""
    config = base.vectors()
    config.loss = _close_spheres(gap=0.5) | {"resultant_weight": 0.1}
    return config


def images() -> ConfigDict:
    """A small CNN on any --data, with ten close spheres."""
    config = base.images()
    config.loss = _close_spheres(gap=1.0)
    return config


def _close_spheres(gap: float) -> dict[str, object]:
    # The paper's form is close to a regression on the proxies. With its radii of 10 to 100, a
    # small network sends each unsure example to an inner sphere, which costs several points.
    radii = tuple(10 + gap * sphere for sphere in range(10))
    return {"name": "distarc", "radii": radii, "distance_weight": 0.05}


RECIPES = {"digits": digits, "vectors": vectors, "images": images}
