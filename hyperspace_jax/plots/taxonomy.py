"""An embedded graph, as a plot and as what the explorer shows."""

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Circle

from hyperspace_jax.plots import disk, scatter
from hyperspace_jax.plots.canvas import LITERAL, Canvas, class_colors
from hyperspace_jax.plots.explorer.points import Points
from hyperspace_jax.trees.graph import Graph, pairs_of

_MAX_NODES, _MAX_BRANCHES, _MAX_NAMES = 3000, 9, 150
_REST = "the rest"


def points(graph: Graph, embeddings: np.ndarray, metric: str, title: str) -> Points:
    """The nodes with the most descendants, largest first, labelled by their branch."""
    shown = np.argsort(-graph.sizes, kind="stable")[:_MAX_NODES]
    return Points(
        total=len(graph.names),
        title=title,
        metric=metric,
        c=1.0,
        tree=None,
        embeddings=embeddings[shown],
        labels=_branches(graph)[shown],
        ids=np.array(graph.names)[shown],
        edges=pairs_of(graph.parents[shown][:, shown]),
    )


def picture(graph: Graph, embeddings: np.ndarray, metric: str, title: str) -> Figure:
    nodes = points(graph, embeddings, metric, title)
    assert nodes.edges is not None
    places, lines, note = disk.of_graph(nodes.embeddings, nodes.edges, metric)
    branches = sorted(set(nodes.labels.tolist()), key=lambda name: (name == _REST, name))
    colors = class_colors(len(branches))
    faces = colors[[*map(branches.index, nodes.labels)]]
    figure = Canvas(11, 8.5)
    axes = figure.add_subplot(aspect="equal", xlim=(-1.12, 1.12), ylim=(-1.03, 1.03))
    if metric == "poincare":
        axes.add_patch(Circle((0, 0), 1, fill=False, color="0.3"))
    axes.add_collection(
        LineCollection(list(lines), color=faces[nodes.edges[:, 0]], lw=0.5, alpha=0.6)
    )
    sizes = 6 + 6 * np.log1p(np.sort(graph.sizes)[::-1][: len(places)]) ** 1.5
    axes.scatter(places[:, 0], places[:, 1], s=sizes, c=faces, linewidths=0, zorder=3)
    scatter.draw_legend(figure, branches, colors)
    if len(places) < nodes.total:
        note += f"\nOf {nodes.total:,} nodes, these {len(places):,} have the most descendants."
    axes.set(xticks=[], yticks=[], frame_on=False)
    axes.set_xlabel(note, fontsize="small")
    axes.set_title(title, **LITERAL)
    disk.name_nodes(axes, list(zip(nodes.ids.tolist(), places, strict=True))[:_MAX_NAMES])
    return figure


def _branches(graph: Graph) -> np.ndarray:
    """Each node's branch. The branches are the largest subgraphs that hold under half the nodes."""
    labels, below = np.full(len(graph.names), _REST, object), graph.ancestors.T.tocsr()
    sizes, count = graph.sizes, 0
    for node in np.argsort(-sizes, kind="stable"):
        if count < _MAX_BRANCHES and 0 < sizes[node] < len(sizes) / 2 and labels[node] == _REST:
            members = np.r_[node, below[[node]].indices]
            labels[members[labels[members] == _REST]], count = graph.names[node], count + 1
    return labels.astype(str)
