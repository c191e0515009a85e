import numpy as np
import pytest

import hyperspace_jax as hx
from tests.helpers import assert_close


@pytest.mark.parametrize("dim", [1, 2, 16])
def test_points_and_proxies_are_drawn_at_their_true_norms(dim):
    random = np.random.default_rng(0)
    points = 10 * random.normal(size=(30, dim))
    proxies = hx.losses.distarc_proxies(random.normal(size=(3, dim)), radii=(5, 20))
    (axes,) = hx.plots.embeddings(points, np.arange(30) % 3, proxies=proxies).axes
    dots, stars = (np.linalg.norm(drawn.get_offsets(), axis=1) for drawn in axes.collections)
    assert_close(np.sort(dots), np.sort(np.linalg.norm(points, axis=1)))
    assert_close(stars, [5, 20, 5])
    assert sorted(circle.radius for circle in axes.patches) == [5, 20]


def test_class_names_stay_text():
    names = ["$a_{b$", "_hidden", r"$\nocommand$"]
    figure = hx.plots.embeddings(np.eye(3), np.arange(3), class_names=names, title=names[2])
    assert [text.get_text() for text in figure.legends[0].get_texts()] == names
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_text_labels_name_themselves():
    figure = hx.plots.embeddings(np.eye(3), ["dog", "cat", "dog"])
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["cat", "dog"]


def test_curves_plot_each_metric_where_it_was_measured():
    history = [{"epoch": 0.5, "loss": 2.0}, {"epoch": 1.0, "loss": 1.0, "val/accuracy": 0.9}]
    loss, accuracy = hx.plots.training_curves(history).axes
    assert loss.lines[0].get_xydata().tolist() == [[0.5, 2], [1, 1]]
    assert accuracy.lines[0].get_xydata().tolist() == [[1, 0.9]]


def test_a_character_that_no_font_has_is_drawn_as_its_number():
    figure = hx.plots.embeddings(np.eye(2), ["é", "a\U000e0fff"])
    figure._repr_png_()
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["a<U+E0FFF>", "é"]
