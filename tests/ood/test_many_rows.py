"""jaxlib 0.10.2 gets a reduction over many narrow rows wrong on a CPU (jax-ml/jax#39103)."""

import pytest
from packaging.requirements import Requirement
from setuptools.config import setupcfg

from tests.helpers import ROOT, run_python

pytestmark = pytest.mark.slow

PROGRAM = """
import jax, numpy as np, hyperspace_jax as hx
random, labels = np.random.default_rng(0), np.arange(40_000) % 3
x = (random.normal(size=(40_000, 3)) + 3 * np.eye(3)[labels]).astype("f")

detector = hx.ood.fit("hac", x[:600], labels[:600], calibration=x[600:900])
pieces = np.concatenate([detector.score(part) for part in np.split(x[1000:], 10)])
print(np.sum(~np.isclose(detector.score(x[1000:]), pieces, rtol=1e-3)))

nearest = jax.jit(lambda w, x: hx.geometry.euclidean.pairwise_distance(w, x).min(axis=0))
exact = np.linalg.norm(x[:, None].astype(float) - x[:3], axis=2).min(axis=1)
print(np.sum(~np.isclose(nearest(x[:3], x), exact, rtol=1e-3, atol=1e-3)))
"""


def test_scores_and_distances_of_40000_rows_are_those_of_their_pieces():
    # In a process of its own, since the tests' compiler flags could hide the fault.
    assert run_python(PROGRAM).split() == ["0", "0"]


def test_no_install_can_take_that_release():
    required = setupcfg.read_configuration(ROOT / "setup.cfg")["options"]["install_requires"]
    (jaxlib,) = (each for each in map(Requirement, required) if each.name == "jaxlib")
    assert "0.10.2" not in jaxlib.specifier
    assert "jaxlib==0.10.2" not in (ROOT / "constraints.txt").read_text()
