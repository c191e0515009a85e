"""A fitted detector, and its file."""

from __future__ import annotations

import json
import math
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from numpy.typing import ArrayLike

from hyperspace_jax.distributed import blocks
from hyperspace_jax.errors import UserError, require
from hyperspace_jax.geometry.numerics import checked_anywhere
from hyperspace_jax.io import files, npz
from hyperspace_jax.ood import lengths, sharing, storage
from hyperspace_jax.ood.combined import WITH_CONES
from hyperspace_jax.ood.hypercones import OUTSIDE, ConeMatches
from hyperspace_jax.ood.odin import Odin
from hyperspace_jax.ood.protocol import DeviceScorer, Scorer
from hyperspace_jax.ood.registry import DETECTORS, can_share
from hyperspace_jax.ood.shaping import Shaper
from hyperspace_jax.tables import matching, tabular
from hyperspace_jax.tables.column_spec import ColumnSpec

# Version 2 adds files that share their training embeddings, and version 3 the accepted lengths.
FORMAT_VERSION = 3
_HOST_BLOCK = 16384


class Origin(struct.PyTreeNode):
    """Where a detector's training examples came from, if a run or `compare_detectors` fitted it."""

    rows: np.ndarray | None = None  # Each one's position in the data, before any was held out.
    network: str | None = struct.field(pytree_node=False, default=None)  # The run's fingerprint.
    feature_names: tuple[str, ...] = struct.field(pytree_node=False, default=())
    # Whether those are a data frame's, as given to `fit`, where every column is a feature.
    is_of_a_frame: bool = struct.field(pytree_node=False, default=False)
    means: np.ndarray | None = None  # Of a table's columns, to fill empty cells.
    # The name and the hash of the weights that embedded its texts.
    text_encoder: tuple[str, ...] = struct.field(pytree_node=False, default=())
    ids: np.ndarray | None = (
        None  # Those of `rows`, as the bytes of JSON, since `jit` takes no text.
    )

    @property
    def column_spec(self) -> ColumnSpec:
        means = () if self.means is None else tuple(np.asarray(self.means).tolist())
        return ColumnSpec(features=self.feature_names, means=means)

    def with_ids(self, ids: np.ndarray | None) -> Self:
        if ids is None:
            return self
        return self.replace(ids=np.frombuffer(json.dumps(ids.tolist()).encode(), np.uint8))

    def id_by_row(self) -> dict[int, Any]:
        if self.ids is None:
            return {}
        ids = json.loads(np.asarray(self.ids).tobytes())
        return dict(zip(np.asarray(self.rows).tolist(), ids, strict=True))


class Detector(struct.PyTreeNode):
    """A frozen pytree that scores and flags embeddings. Get one from `fit` or `load`.

    Its methods take any number of examples, work on the device, and return NumPy arrays. `score`
    and `is_ood` can also be traced under `jit`, and then return JAX arrays.

    Attributes:
        name: As given to `fit`.
        options: `(option, value)` for every option. `normalize` has the value that was decided.
        dim: The width of the embeddings.
        keep: The fraction of in-distribution examples that the threshold is meant to accept.
        threshold: The highest accepted score. None without enough calibration examples.
    """

    _scorer: Scorer
    _shaper: Shaper | None
    name: str = struct.field(pytree_node=False)
    options: tuple[tuple[str, Any], ...] = struct.field(pytree_node=False)
    dim: int = struct.field(pytree_node=False)
    _labels: tuple[Any, ...] = struct.field(pytree_node=False)
    keep: float = struct.field(pytree_node=False)
    threshold: float | None = struct.field(pytree_node=False, default=None)
    _origin: Origin = struct.field(default_factory=Origin)
    _accepted_lengths: np.ndarray | None = None  # A query of any other length is flagged.

    def score(self, x: ArrayLike) -> Any:
        """`[examples]` scores, which are higher for OOD inputs.

        They are float64. Under a trace they are float32, and NaN for an example that is not finite.
        """
        return self._scores(self._checked(x, "x"))

    def _scores(self, x: Any, *, is_finished: bool = True) -> Any:
        is_traced = blocks.is_traced(self, x)
        if isinstance(self._scorer, DeviceScorer):
            found, is_beyond = self._with_lengths(x)
            scores = found if is_traced else found.astype(np.float64)
            scores = self._scorer.finished(scores) if is_finished else scores
            scores = (jnp if is_traced else np).where(is_beyond, OUTSIDE, scores)
        else:
            scores = self._users_traced(x) if is_traced else self._users(np.asarray(x))
        if scores.shape != x.shape[:1]:
            raise UserError(f"{self.name} gave scores of shape {scores.shape}. Give one per input.")
        if is_traced:
            return jnp.where(jnp.isfinite(x).all(axis=range(1, x.ndim)), scores, jnp.nan)
        if not (finite := np.isfinite(scores)).all():
            raise UserError(
                f"x, row {finite.argmin()}: {self.name} gives no finite score. Check that the row "
                "is on the scale of the training features."
            )
        return scores

    def is_ood(self, x: ArrayLike) -> Any:
        """`[examples]`, true where the score is above the threshold, or is NaN."""
        threshold, x = required_threshold(self), self._checked(x, "x")
        if not (blocks.is_traced(self, x) and isinstance(self._scorer, DeviceScorer)):
            return ~(self._scores(x) <= threshold)
        # Float32 is too coarse for the finished scores, so they are compared before that step.
        scores = self._scores(x, is_finished=False)
        return ~self._scorer.accepts(scores, threshold) | (
            (scores == OUTSIDE) & (threshold < OUTSIDE)
        )

    def calibrate(self, x: ArrayLike, *, keep: float | None = None) -> Self:
        """A copy whose threshold is the ⌈keep (n + 1)⌉-th smallest score of n ID examples.

        If the fit has not seen them, a new in-distribution example is accepted with probability at
        least `keep`. If too many lie in no hypercone for that, the nearest of those are accepted.
        """
        keep = self.keep if keep is None else keep
        check_keep(keep)
        scores = np.sort(self._scores(x := self._checked(x, "calibration")))
        rank = math.ceil(round(keep * (len(scores) + 1), 9))
        least = least_calibration_examples(keep)
        count = len(scores)
        require(count >= least, "The number of calibration examples", count, f"{least} or more")
        if scores[rank - 1] == OUTSIDE and isinstance(self._scorer, WITH_CONES):
            self = self.replace(_scorer=self._scorer.grading_the_outside())
            scores = np.sort(self._scores(x))
        return self.replace(keep=float(keep), threshold=float(scores[rank - 1]))

    def explain(self, x: ArrayLike) -> ConeMatches:
        """For the `hac` detectors: the class and the training example of each query's cone."""
        if not isinstance(self._scorer, WITH_CONES):
            raise UserError(f"{self.name} has no cones to explain a score with. Use hac.")
        scores, classes, rows = self._in_blocks("matches", self._checked(x, "x"))
        rows = rows.astype(int)
        if self._origin.rows is not None:
            rows = np.where(rows < 0, -1, np.asarray(self._origin.rows)[rows])
        labels = np.array([*self._labels, None], object)[classes]
        return ConeMatches(scores.astype(np.float64), labels, rows)

    def save(self, path: files.PathLike) -> None:
        """Writes one file, in NumPy's `.npz` format, at exactly this path. It needs no other."""
        _write(self, files.any_path(path), files.stamp("detector", FORMAT_VERSION))

    def __repr__(self) -> str:
        unit = ", normalised" if normalizes(self) else ""
        return f"<Detector {self.name}, dim {self.dim}{unit}, threshold {self.threshold}>"

    def _checked(self, x: ArrayLike, name: str) -> Any:
        if needs_network(self):
            raise UserError(
                f"{self.name} scores through its run's network, which its file does not hold. Take "
                "it from load_run(workdir).detectors, and give it raw inputs."
            )
        if self._origin.is_of_a_frame:
            x = matching.in_order(x, self._origin.feature_names, name)
        elif self._origin.feature_names:
            x = tabular.rows_of(x, self._origin.column_spec)
        return checked_queries(x, self.dim, name)

    def _with_lengths(self, x: Any) -> tuple[Any, Any]:
        """The unfinished scores, and whether each example's length is far from all in training."""
        if self._accepted_lengths is None:
            return self._in_blocks("score", x), False
        parts = self._shaper, self._scorer, self._accepted_lengths
        return blocks.map_rows(_scores_and_beyond, parts, x, size=self._block_size(x))

    def _in_blocks(self, method: str, x: Any) -> Any:
        parts = self._shaper, self._scorer
        return blocks.map_rows(_shaped, parts, x, size=self._block_size(x), method=method)

    def _block_size(self, x: Any) -> int:
        assert isinstance(self._scorer, DeviceScorer)
        return blocks.size_for(len(x), self._scorer.values_per_row(self.dim))

    def _users(self, x: np.ndarray) -> np.ndarray:
        """A user's scorer is promised NumPy arrays."""
        shaped = self._shaper.all if self._shaper else np.asarray
        parts = [self._scorer.score(shaped(x[span])) for span in blocks.spans(len(x), _HOST_BLOCK)]
        return np.concatenate([np.atleast_1d(part) for part in parts], dtype=np.float64)

    def _users_traced(self, x: Any) -> jax.Array:
        try:
            return jnp.asarray(_shaped((self._shaper, self._scorer), x, method="score"))
        except jax.errors.JAXTypeError as error:
            raise UserError(
                f"{self.name} cannot be traced, since its score needs concrete values. Write it "
                "with jax.numpy, or call it outside jit."
            ) from error


def _scores_and_beyond(
    parts: tuple[Shaper | None, Scorer, np.ndarray], x: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """One kernel gives both, so that each query goes to the device once."""
    return _shaped(parts[:2], x, method="score"), lengths.is_beyond(x, parts[2])


def _shaped(parts: tuple[Shaper | None, Scorer], x: jax.Array, *, method: str) -> Any:
    shaper, scorer = parts
    return getattr(scorer, method)(shaper.apply(x) if shaper else x)


def save_sharing(detector: Detector, path: Path, digest: str | None) -> None:
    """Saves it without what the folder's training embeddings give, if their `digest` is given."""
    scorer: Any = detector._scorer
    if digest and can_share(type(scorer)):
        without_bank = detector.replace(_scorer=scorer.without_bank())
        _write(without_bank, path, files.stamp("detector", FORMAT_VERSION) | {"embeddings": digest})
    else:
        detector.save(path)


def _write(detector: Detector, path: Path, header: dict[str, Any]) -> None:
    arrays, plain = storage.flatten(detector)
    header |= {"built_in": type(detector._scorer) is DETECTORS.built_in.get(detector.name), **plain}
    npz.write(path, {"header": np.array(json.dumps(header)), **arrays})


def load(path: files.PathLike, *, scorer: str | type[Scorer] | None = None) -> Detector:
    """Opens a saved detector. No code that the file names is imported.

    Args:
        path: As given to `save`, or a file in a `detectors` folder.
        scorer: For a detector of your own that is not registered: its class, or its
            `module:attribute`.

    Returns:
        The `Detector`, as it was saved.

    Examples:
        >>> hx.ood.fit("knn", np.eye(3), k=1).save("knn.npz")
        >>> load("knn.npz").name
        'knn'
    """
    if isinstance(scorer, str):
        scorer = DETECTORS.imported(scorer)
    with npz.Archive(files.any_path(path)) as archive:
        try:
            header = json.loads(str(archive["header"])) if "header" in archive else {}
            files.check_stamp(header, path, "detector", FORMAT_VERSION)
            name = header["name"]
            if header["built_in"] and name not in DETECTORS.built_in:
                raise UserError(f'{path} holds a newer detector, "{name}". Upgrade hyperspace_jax.')
            known = DETECTORS.built_in[name] if header["built_in"] else None
            if not (kind := known or scorer or DETECTORS.users.get(name)):
                raise UserError(
                    f'{path} holds your own detector "{name}", and opening a file never imports '
                    "code. Register it first, or name it: load(path, scorer=...), or --scorer."
                )
            shaper = Shaper if "shaper.kind" in header else None
            found = storage.rebuild(Detector, archive, header, {"_scorer": kind, "_shaper": shaper})
            if "embeddings" not in header:
                return found
            features = sharing.read(files.any_path(path), header["embeddings"])
            shaped = found._shaper.all(features) if shaper else features
            return found.replace(_scorer=found._scorer.refilled(shaped))
        except (LookupError, TypeError, AttributeError, json.JSONDecodeError) as error:
            raise UserError(f"{path} is damaged ({error!r}). Restore it from a copy.") from error


def has_cones(detector: Detector) -> bool:
    return isinstance(detector._scorer, WITH_CONES)


def normalizes(detector: Detector) -> bool | None:
    """None for a detector that has no such choice."""
    has_choice = isinstance(detector._scorer, DeviceScorer)
    return getattr(detector._scorer, "normalize", None) if has_choice else None


def needs_network(detector: Detector) -> bool:
    """Whether it takes a run's raw inputs, and not their embeddings."""
    return isinstance(detector._scorer, Odin)


def origin_of(detector: Detector) -> Origin:
    return detector._origin


def with_origin(detector: Detector, origin: Origin) -> Detector:
    return detector.replace(_origin=origin)


def check_keep(keep: float) -> None:
    require(0 < keep < 1, "keep", keep, "a fraction between 0 and 1")


def least_calibration_examples(keep: float) -> int:
    return math.ceil(round(keep / (1 - keep), 6))


def required_threshold(detector: Detector) -> float:
    if detector.threshold is None:
        least = least_calibration_examples(detector.keep)
        raise UserError(
            f"This {detector.name} detector has no threshold. To accept {detector.keep:.4g} of "
            f"ID inputs it needs at least {least} calibration examples. Fit it again with "
            "more (x_val, or in Python calibration=)."
        )
    return detector.threshold


def checked_queries(x: ArrayLike, dim: int, name: str) -> Any:
    queries = checked_anywhere(x, name)
    if queries.shape[1] != dim:
        raise UserError(
            f"{name} has {queries.shape[1]} columns, but the training features have {dim}. Embed "
            "both with the same model."
        )
    return queries
