"""`embed_graph`, its command, its metrics and its pictures."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

import hyperspace_jax as hx
from hyperspace_jax.cli.main import main
from hyperspace_jax.geometry import euclidean, poincare
from hyperspace_jax.metrics.reconstruction import ranked_ancestors
from hyperspace_jax.trees.graph import Graph, pairs_of
from hyperspace_jax.workflows import graphs

EDGES = [("cat", "pet"), ("dog", "pet"), ("pet", "animal"), ("owl", "animal")]


def closure(source):
    graph = Graph.of(source)
    return {(graph.names[a], graph.names[b]) for a, b in pairs_of(graph.ancestors)}


def test_the_mammals_are_the_papers():
    graph = Graph.of("mammals")
    assert (len(graph.names), graph.ancestors.nnz) == (1180, 6540)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "child,parent\ncat,pet\ndog,pet\npet,animal\nowl,animal\ncat,pet\n"),
        ("a.csv", "Animals\n\nParent;Child\npet;cat\nPet ;dog\nanimal;pet\nanimal;owl\n"),
        (
            "a.csv",
            "id1,id2,weight\n" + "".join(f"{a},{b},1\n" for a, b in [*EDGES, ("cat", "animal")]),
        ),
        ("a.txt", "animal/pet/cat\nanimal/pet/dog\nanimal/owl\n"),
        ("a.json", '{"animal": {"pet": ["cat", "dog"], "owl": []}}'),
    ],
)
def test_each_kind_of_file_gives_the_graph_of_its_pairs(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert (
        closure(tmp_path / name) == closure(EDGES) == {*EDGES, ("cat", "animal"), ("dog", "animal")}
    )


def test_second_parents_count_and_nodes_of_one_name_stay_apart(tmp_path):
    (path := tmp_path / "a.csv").write_text("child,parent\ndog,pet\ndog,canine\npet,animal\n")
    assert closure(path) == {
        ("dog", "pet"),
        ("dog", "canine"),
        ("dog", "animal"),
        ("pet", "animal"),
    }
    tree = hx.LabelTree.from_paths(["a/other", "b/other"], ["a/other", "b/other"])
    assert Graph.of(tree).names == ("a", "b", "root", "root/a/other", "root/b/other")


@pytest.mark.parametrize(
    ("graph", "options", "message"),
    [
        ([*EDGES, ("animal", "cat")], {}, "cycle: animal > pet > cat > animal"),
        ([*EDGES, ("cat", "cat")], {}, "cycle: cat > cat"),
        ([*EDGES, ("cat", None)], {}, "edge 4 is"),
        ([], {}, "fewer than two edges"),
        (EDGES, {"dim": 1}, "dim"),
        (EDGES, {"metric": "cosine"}, "metric"),
        (EDGES, {"link_fraction": 0.5}, "holds out nothing"),
    ],
)
def test_bad_input_is_refused(graph, options, message):
    with pytest.raises(hx.UserError, match=message):
        hx.embed_graph(graph, **options)


def test_unnamed_columns_a_misspelt_parent_and_a_chain_past_the_limit_are_refused(
    tmp_path, monkeypatch
):
    (path := tmp_path / "a.csv").write_text("cat,pet\ndog,pet\n")
    with pytest.raises(hx.UserError, match="which of its columns holds the parents"):
        Graph.of(path)
    path.write_text("child,parent\ncat,pet\ndog,pet.\n")
    with pytest.raises(hx.UserError, match="spell them alike"):
        Graph.of(path)
    monkeypatch.setattr("hyperspace_jax.trees.graph.MAX_PAIRS", 100)
    with pytest.raises(hx.UserError, match="over 100 pairs"):
        Graph.of(itertools.pairwise(range(20)))


@pytest.mark.parametrize(
    ("metric", "scale"), [("poincare", 0.5), ("poincare", 6), ("euclidean", 1)]
)
def test_the_metrics_are_scikit_learns_on_all_distances(metric, scale):
    random = np.random.default_rng(0)
    graph = Graph.of([(node, random.integers(node)) for node in [*range(1, 60)] * 2])
    x, related = scale * random.standard_normal((60, 3), np.float32), graph.ancestors.toarray()
    distance = poincare.distance_from_tangents if metric == "poincare" else euclidean.distance
    precisions, ranks = [], []
    for node, row in enumerate(np.asarray(distance(x[:, None], x))):
        row, wanted = np.delete(row, node), np.delete(related[node], node)
        precisions += [average_precision_score(wanted, -row)] if wanted.any() else []
        ranks += [1 + np.sum(row[~wanted] < own) for own in row[wanted]]
    found = ranked_ancestors(x, graph.ancestors, graph.ancestors, metric)
    assert found == pytest.approx({"map": np.mean(precisions), "mean_rank": np.mean(ranks)})


def test_points_that_coincide_get_the_worst_ranks():
    ancestors = Graph.of(EDGES).ancestors
    found = ranked_ancestors(np.zeros((5, 2)), ancestors, ancestors, "poincare")
    assert found["mean_rank"] == pytest.approx((4 * 3 + 2 * 4) / 6)


def test_held_out_links_join_inner_nodes_and_are_never_trained_on():
    graph = Graph.of("mammals")
    kept, held = ({*map(tuple, part)} for part in graphs._parted(graph, 0.2, seed=0))
    assert held and not kept & held and len(kept | held) == 6540
    assert all(graph.sizes[node] and graph.names[above] != "mammal.n.01" for node, above in held)


@pytest.mark.slow
def test_the_mammals_beat_the_papers_map_and_flat_space():
    options = {"dim": 5, "epochs": 80, "link_fraction": 0.1, "progress": False}
    curved, flat = (hx.embed_graph("mammals", metric=m, **options).results for m in graphs.METRICS)
    assert curved["map"] > 0.927 > flat["map"] and curved["link/map"] > flat["link/map"]


@pytest.mark.slow
def test_the_command_writes_a_folder_that_is_its_own(tmp_path, capsys):
    command = ["embed-graph", "mammals", "--dim", "2", "--epochs", "20", "--out", str(tmp_path)]
    assert main(command) == 0
    table = pd.read_csv(tmp_path / "embeddings.csv", index_col="id")
    again = hx.embed_graph("mammals", dim=2, epochs=20, out=tmp_path)
    np.testing.assert_allclose(table.loc[list(again.names)], again.embeddings)
    assert json.loads((tmp_path / "results.json").read_text()) == again.results
    assert (tmp_path / "plots/graph.png").exists() and (tmp_path / "explorer.html").exists()
    assert main([*command, "--seed", "1"]) == 2 and "its seed differs" in capsys.readouterr().err

    (figure := again.plot()).draw_without_rendering()
    boxes = [text.get_window_extent() for text in figure.axes[0].texts]
    assert len(boxes) > 20 and not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
