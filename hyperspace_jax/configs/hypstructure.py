"""HypStructure (Sinha, Zeng, Yamada and Zhao, NeurIPS 2024).

Options of the tree terms that a recipe does not set are the paper's. Other values are ours; those
of `digits` and `vectors` were chosen on validation data, and `images` follows them.

`--config.tree_loss.name=none` gives the flat baseline, and `l2_cpcc` the Euclidean one.
"""

from ml_collections import ConfigDict

from hyperspace_jax.configs import base


def digits() -> ConfigDict:
    """scikit-learn's digits, grouped by the numerals' shapes."""
    config = base.digits()
    config.epochs = 100
    config.model.embedding_dim = 16
    config.tree.name = "digits"
    return _with_tree_terms(config)


def vectors() -> ConfigDict:
    """An MLP on any --data, with any --tree."""
    config = base.vectors()
    # A prototype made from few rows is noisy, so the batch should hold several of each class.
    config.batch_size = 1024
    config.loss = {"name": "normface", "scale": 10.0}
    config.tree_loss.cpcc_weight = 3.0  # The paper's is 1.
    config.optimizer.learning_rate = 4e-3
    config.evaluation.probes = True
    return _with_tree_terms(config)


def images() -> ConfigDict:
    """A small CNN on any --data, with any --tree."""
    config = base.images()
    config.batch_size = 512  # The paper's.
    config.loss = {"name": "normface", "scale": 10.0}
    config.evaluation.probes = True
    return _with_tree_terms(config)


def _with_tree_terms(config: ConfigDict) -> ConfigDict:
    config.tree_loss.name = "hypstructure"
    return config


RECIPES = {"digits": digits, "vectors": vectors, "images": images}
