"""HypStructure (Sinha, Zeng, Yamada and Zhao, NeurIPS 2024).

The weights of the tree terms are the paper's. Every value set here is ours, chosen on validation
data. `--config.tree_loss.name=none` gives the flat baseline, and `l2_cpcc` the Euclidean one.
"""

from ml_collections import ConfigDict

from hyperspace_jax.configs import base


def digits() -> ConfigDict:
    """scikit-learn's digits in the Poincaré disk, grouped by the numerals' shapes."""
    config = base.digits()
    config.model.embedding_dim = 2
    config.tree.name = "digits"
    return _with_tree_terms(config)


def vectors() -> ConfigDict:
    """An MLP on any --data, with any --tree."""
    return _with_tree_terms(base.vectors())


def images() -> ConfigDict:
    """A small CNN on any --data, with any --tree."""
    return _with_tree_terms(base.images())


def _with_tree_terms(config: ConfigDict) -> ConfigDict:
    config.tree_loss.name = "hypstructure"
    return config


RECIPES = {"digits": digits, "vectors": vectors, "images": images}
