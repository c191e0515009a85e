"""SpherePair as a scikit-learn estimator, which trains in memory."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from typing import Any, Self

import jax
import numpy as np
from flax import nnx
from ml_collections import ConfigDict
from numpy.typing import ArrayLike
from sklearn import base, utils
from sklearn.utils import validation

from hyperspace_jax import build, clustering
from hyperspace_jax.data import given_pairs
from hyperspace_jax.distributed import meshes
from hyperspace_jax.errors import UserError
from hyperspace_jax.io import files
from hyperspace_jax.models.inference import Inference
from hyperspace_jax.options import checking
from hyperspace_jax.options.recipes import get_config
from hyperspace_jax.options.table import Options
from hyperspace_jax.registry import values
from hyperspace_jax.runs.fitting import fit
from hyperspace_jax.training.state import arrays_of, with_state

_RECIPE = "sphere_pair:vectors"
_OPTION_OF = {
    "n_clusters": "clusters.count",
    "embedding_dim": "model.embedding_dim",
    "omega": "loss.omega",
    "reconstruction_weight": "loss.reconstruction_weight",
    "method": "clusters.method",
    "epochs": "epochs",
    "verbose": "logging.progress",
}
_FOR_RUNS = (
    "loss.name",
    "data.name",
    "pairs.name",
    "ood.",
    "checkpoint.",
    "logging.",
    "evaluation.",
    "init_from",
    "selection.",
    "early_stopping.",
)


def clustering_config(
    name: files.PathLike, count: int | None, overrides: Mapping[str, Any]
) -> ConfigDict:
    """A recipe for `count` clusters, with as many dimensions unless those are overridden."""
    if count is None:
        return get_config(name, overrides)
    if "clusters.count" in overrides:
        raise UserError("K is given twice. Leave out --config.clusters.count.")
    config = get_config(name, {**overrides, "clusters.count": count})
    if "model.embedding_dim" not in overrides:
        config.model.embedding_dim = max(config.model.embedding_dim, config.clusters.count)
    return config


class SpherePairClustering(
    base.ClassNamePrefixFeaturesOutMixin,
    base.TransformerMixin,
    base.ClusterMixin,
    base.BaseEstimator,
):
    """Clusters examples from pairs that are known to belong together, or apart.

    It trains the `sphere_pair:vectors` recipe in memory. For checkpoints, plots and the other
    losses, use `train`.

    Args:
        n_clusters: K. None infers it, and warns if the curve has no clear knee.
        embedding_dim: D. None is the recipe's, or K if that is more.
        omega: ω. Unlinked examples are pushed π/ω apart.
        reconstruction_weight: λ.
        method: "kmeans" or "hierarchical".
        epochs: Passes over the pairs. None takes at least 2,000 steps.
        options: Any other config values by dotted name, such as `{"pretrain.steps": 1000}`.
        random_state: A seed, a `RandomState`, or None for another result each time.
        verbose: Shows a progress bar.

    Attributes:
        labels_: `[examples]`, the cluster of each training example. Cluster 0 is the largest.
        n_clusters_: K.
        cluster_centers_: `[K, D]`, of length 1.
        count_curve_: The curve that K was read from; empty if K was given.
        results_: The metrics that a run would write, such as `clear_knee` and the fractions of
            held-out pairs that are satisfied.
        contradictions_: A dict for each unlinked pair that lies inside a chain of linked ones.
    """

    def __init__(
        self,
        n_clusters: int | None = None,
        *,
        embedding_dim: int | None = None,
        omega: float = 2.0,
        reconstruction_weight: float = 0.02,
        method: str = "kmeans",
        epochs: int | None = None,
        options: Mapping[str, Any] | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_clusters = n_clusters
        self.embedding_dim = embedding_dim
        self.omega = omega
        self.reconstruction_weight = reconstruction_weight
        self.method = method
        self.epochs = epochs
        self.options = options
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        x: ArrayLike,
        y: object = None,
        *,
        must_link: ArrayLike | None = None,
        cannot_link: ArrayLike | None = None,
    ) -> Self:
        """Learns the embedding and its clusters.

        Args:
            x: `[examples, features]`.
            y: Ignored, as by scikit-learn's own clusterers.
            must_link: `[pairs, 2]` row numbers, from 0, of examples that belong together.
            cannot_link: The same, for examples that belong apart.
        """
        data = {"x_train": validation.validate_data(self, x, dtype=np.float32)}
        pairs = given_pairs.from_links(must_link, cannot_link)
        options, dataset = build.dataset(self._options(), data, pairs=pairs)
        assert dataset.pairs is not None
        parts, optimizer = (
            (build.model(options), build.loss(options), dataset),
            build.optimizer(options),
        )
        run = fit(*parts, optimizer=optimizer, **build.keywords(options, dataset))

        self.results_, self.labels_ = dict(run.results), run.predict(data["x_train"])
        self.cluster_centers_ = run._predictor.partition.centers
        self.n_clusters_, self._n_features_out = self.cluster_centers_.shape
        self.count_curve_ = run._predictor.partition.curve
        self.contradictions_ = list(dataset.pairs.contradictions)
        # Plain arrays can be copied and pickled, and are tied to no device.
        self._built_from = run._manifest.model, run._manifest.task, run._manifest.block_size
        self._arrays = jax.device_get(arrays_of(run._network.encoder))
        return self

    def transform(self, x: ArrayLike) -> np.ndarray:
        """`[examples, D]` embeddings of length 1."""
        return self._embed(x)

    def predict(self, x: ArrayLike) -> np.ndarray:
        """`[examples]`: the cluster whose centre is nearest by angle."""
        embeddings = self._embed(x)
        return clustering.Clusters(self.cluster_centers_, metric="cosine").assign(embeddings)

    def _embed(self, x: ArrayLike) -> np.ndarray:
        validation.check_is_fitted(self, "labels_")
        inputs = validation.validate_data(self, x, dtype=np.float32, reset=False)
        spec, task, block_size = self._built_from
        structure = nnx.graphdef(spec.build(task, jax.random.key(0)))
        check_code = (lambda module: None) if spec.network.is_users else None
        inference = Inference(meshes.make_mesh(), block_size, check_code=check_code)
        return inference.embed(with_state(structure, *self._arrays), inputs)

    def _options(self) -> Options:
        overrides = values.flatten(self.options or {})
        for parameter, option in (_OPTION_OF | {"random_state": "seed"}).items():
            if option in overrides:
                raise UserError(f"options sets {option}. Use the parameter {parameter} for that.")
        if unused := [name for name in overrides if name.startswith(_FOR_RUNS)]:
            raise UserError(f"{unused[0]} is not for the estimator. Remove it, or use `train`.")
        for parameter, option in _OPTION_OF.items():
            if (value := getattr(self, parameter)) is not None and parameter != "n_clusters":
                overrides[option] = value
        seed = self.random_state
        if not isinstance(seed, numbers.Integral):
            seed = utils.check_random_state(seed).randint(2**31)
        return checking.check(
            clustering_config(_RECIPE, self.n_clusters, overrides | {"seed": seed})
        )
