"""`embed_graph`: a point for each node of a taxonomy, trained by `fit`."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import importlib.util
import math
from typing import Any

import jax
import numpy as np
import optax
from matplotlib.figure import Figure

from hyperspace_jax.distributed import hosts
from hyperspace_jax.errors import UserError, require
from hyperspace_jax.io import files, formatting, outputs
from hyperspace_jax.metrics.reconstruction import ranked_ancestors
from hyperspace_jax.objectives.graph import Ancestry, NodeTable
from hyperspace_jax.plots import canvas, taxonomy
from hyperspace_jax.plots.explorer.page import Explorer
from hyperspace_jax.runs.fitting import fit
from hyperspace_jax.trees.graph import Graph, Source, matrix_of, pairs_of

METRICS = ("poincare", "euclidean")
_RATE, _MIN_STEPS, _MIN_EPOCHS = 0.05, 3000, 100
# In so few dimensions, branches cannot pass each other. So they start in order, and move slowly.
_FEW_DIMENSIONS, _SLOW_RATE = 3, 0.003
_BATCH_SIZE, _LARGE_BATCH_SIZE, _LARGE_PAIRS = 512, 2048, 100_000
_TABLE, _EXPLORER, _TRAINING = "embeddings.csv", "explorer.html", "training"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class GraphEmbedding:
    """What `embed_graph` returns.

    Attributes:
        names: The nodes' names, sorted.
        embeddings: `[nodes, dim]`. In the ball, they are tangent vectors at the origin, for c = 1.
        results: "map" and "mean_rank", and those of any held-out pairs after "link/".
        metric: "poincare" or "euclidean".
    """

    names: tuple[str, ...]
    embeddings: np.ndarray
    results: dict[str, float]
    metric: str
    _graph: Graph

    def plot(self, *, title: str = "") -> Figure:
        """Draws the graph in the disk, or in the plane. It is clearest for `dim=2`.

        Args:
            title: Shown above the plot.

        Returns:
            A Matplotlib figure of up to 3,000 nodes, which are those with the most descendants.
        """
        return taxonomy.picture(self._graph, self.embeddings, self.metric, title)

    def explore(self, *, title: str = "") -> Explorer:
        """The same picture as an interactive page, which needs the `explore` extra.

        Args:
            title: Shown above the plot.

        Returns:
            The page, which a notebook displays, and `save` writes.
        """
        return Explorer(taxonomy.points(self._graph, self.embeddings, self.metric, title))

    def __repr__(self) -> str:
        return (
            f"<GraphEmbedding of {len(self.names)} nodes, with a MAP of {self.results['map']:.3f}>"
        )


def embed_graph(
    graph: Source,
    *,
    dim: int = 10,
    metric: str = "poincare",
    link_fraction: float = 0.0,
    epochs: int | None = None,
    seed: int = 0,
    out: files.PathLike | None = None,
    progress: bool = True,
) -> GraphEmbedding:
    """Embeds a tree, or any directed acyclic graph, so that each node is nearest its ancestors.

    Args:
        graph: `(child, parent)` pairs, a tree file, a shipped tree's name such as "mammals", or a
            `LabelTree`. A node may have several parents, and repeated edges count once.
        dim: The number of coordinates.
        metric: "poincare", or "euclidean" as a baseline.
        link_fraction: The part of the pairs of descendant and ancestor that is held out, to be
            predicted. Only pairs between inner nodes can be, so it is a part of those.
        epochs: Passes over those pairs. By default 100, or as many more as 3,000 steps take.
        seed: For the start, the batches and the held-out pairs.
        out: A folder for the points, results and pictures. Repeating the call resumes there.
        progress: Whether to show a progress bar.

    Returns:
        The `GraphEmbedding`.

    Raises:
        UserError: For a cycle, which it names, and for other bad input.

    Examples:
        >>> edges = [("cat", "pet"), ("dog", "pet"), ("pet", "animal"), ("owl", "animal")]
        >>> embed_graph(edges, dim=2, epochs=300, progress=False).results["map"]
        1.0
    """
    require(metric in METRICS, "metric", metric, '"poincare" or "euclidean"')
    require(0 <= link_fraction < 1, "link_fraction", link_fraction, "at least 0 and below 1")
    for name, count, least in (("dim", dim, 2), ("epochs", epochs or 0, 0), ("seed", seed, 0)):
        holds = isinstance(count, int | np.integer) and count >= least
        require(holds, name, count, f"a whole number from {least}")
    whole = Graph.of(graph)
    pairs, held_out = _parted(whole, link_fraction, seed)
    known = Graph.closed(whole.names, pairs) if len(held_out) else whole
    asked = dict[str, Any](
        dim=int(dim), metric=metric, epochs=epochs and int(epochs), seed=int(seed)
    )
    folder = None if out is None else _claimed(out, whole, asked | {"link_fraction": link_fraction})
    points = _trained(known, pairs, folder, progress, **asked)

    results: dict[str, float] = {}
    for start, sought in (("", pairs), ("link/", held_out)):
        if len(sought):
            found = ranked_ancestors(
                points, matrix_of(sought, len(points)), whole.ancestors, metric
            )
            results |= {start + name: value for name, value in found.items()}
    embedded = GraphEmbedding(whole.names, points, results, metric, whole)
    if folder and hosts.is_writer():
        _write(embedded, folder)
    return embedded


def _parted(graph: Graph, fraction: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The pairs to train on and to predict. As in the paper, none of a root or a leaf is held."""
    pairs, is_root = pairs_of(graph.ancestors), np.diff(graph.ancestors.indptr) == 0
    inner = np.flatnonzero((graph.sizes[pairs[:, 0]] > 0) & ~is_root[pairs[:, 1]])
    held = np.random.default_rng(seed).permutation(inner)[: round(fraction * len(inner))]
    if fraction and not len(held):
        raise UserError(
            f"link_fraction={fraction} holds out nothing, since {len(inner)} pairs have neither a "
            "root nor a leaf. Raise it, or leave it out."
        )
    return np.delete(pairs, held, axis=0), pairs[held]


def _trained(
    graph: Graph,
    pairs: np.ndarray,
    folder: outputs.OutputFolder | None,
    progress: bool,
    *,
    dim: int,
    metric: str,
    epochs: int | None,
    seed: int,
) -> np.ndarray:
    size = min(_LARGE_BATCH_SIZE if len(pairs) > _LARGE_PAIRS else _BATCH_SIZE, len(pairs))
    size += -size % jax.device_count()
    if epochs is None:
        epochs = max(_MIN_EPOCHS, math.ceil(_MIN_STEPS * size / len(pairs)))
    steps = max(math.ceil(epochs * len(pairs) / size), 1)
    is_laid_out = dim <= _FEW_DIMENSIONS and metric == "poincare"
    rate = _SLOW_RATE if is_laid_out else _RATE
    schedule = optax.warmup_cosine_decay_schedule(0, rate, steps // 10, steps)
    run = fit(
        NodeTable(graph, dim, seed, is_laid_out=is_laid_out),
        functools.partial(Ancestry, graph=graph, metric=metric),
        (pairs, np.arange(len(pairs)) % 2),  # `fit` asks for two classes, which this loss ignores.
        optimizer=optax.adam(schedule, b2=0.99),
        epochs=epochs,
        batch_size=size,
        seed=seed,
        workdir=folder.path / _TRAINING if folder else None,
        validation_fraction=0,
        validate_every_epochs=epochs or 1,
        progress=progress,
        plots=False,
    )
    return run.embed(np.arange(len(graph.names)).repeat(2).reshape(-1, 2))


def _claimed(out: files.PathLike, graph: Graph, asked: dict[str, Any]) -> outputs.OutputFolder:
    content = repr(graph.names).encode() + pairs_of(graph.parents).tobytes()
    asked = {"graph": hashlib.sha256(content).hexdigest()} | asked
    if hosts.is_writer():
        outputs.claimed(out, "graph", asked, (_TABLE, _EXPLORER, _TRAINING))
    return outputs.OutputFolder(out)


def _write(embedded: GraphEmbedding, folder: outputs.OutputFolder) -> None:
    columns = {f"x{at}": column.tolist() for at, column in enumerate(embedded.embeddings.T)}
    rows = formatting.as_rows({"id": embedded.names, **columns})
    files.write_text(folder.path / _TABLE, formatting.as_csv(rows))
    canvas.save_all([("graph", embedded.plot())], folder.plots_path)
    if importlib.util.find_spec("plotly"):
        embedded.explore().save(folder.path / _EXPLORER)
    files.write_json(folder.results_path, embedded.results)
