"""The Riemannian optimisers, beside geoopt's steps and in `fit`."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import hyperspace_jax as hx
from hyperspace_jax.geometry import lorentz, poincare, sphere
from tests.helpers import ROOT, assert_same_bits, blobs, rewound, stored_arrays, tiny_config

GEOOPT = np.load(ROOT / "tests/reference/riemannian.npz")
MADE = {"poincare": poincare.expmap0, "lorentz": lorentz.expmap0, "sphere": sphere.normalize}
DISTANCE = {"poincare": poincare.distance, "lorentz": lorentz.distance, "sphere": sphere.angle}


def descended(optimizer, loss, x, steps):
    def step(carried, _):
        updates, state = optimizer.update(jax.grad(loss)(carried[0]), carried[1], carried[0])
        return (optax.apply_updates(carried[0], updates), state), None

    return jax.lax.scan(step, (x, optimizer.init(x)), length=steps)[0][0]


@pytest.mark.parametrize("manifold", MADE)
@pytest.mark.parametrize("name", ["adam", "sgd"])
def test_small_steps_are_geoopts(manifold, name):
    x, weights = (jnp.float32(GEOOPT[f"{manifold}_{part}"]) for part in ("start", "weights"))
    options = {"manifold": manifold, "c": 1 if manifold == "sphere" else 0.7}
    options |= {"momentum": 0.9} if name == "sgd" else {}
    optimizer = getattr(hx.optim, f"riemannian_{name}")(1e-3, **options)
    ours = descended(optimizer, lambda x: jnp.sum(jnp.sin(weights * x)), x, 20)
    theirs = GEOOPT[f"{manifold}_{name}"]
    assert np.linalg.norm(ours - theirs) < 0.005 * np.linalg.norm(theirs - x)


@pytest.mark.parametrize("manifold", MADE)
def test_points_reach_their_targets_and_a_zero_gradient_moves_none(manifold):
    x, targets = MADE[manifold](0.7 * jax.random.normal(jax.random.key(0), (2, 6, 3)))
    optimizer = hx.optim.riemannian_adam(optax.cosine_decay_schedule(0.2, 300), manifold=manifold)
    found = descended(optimizer, lambda x: jnp.sum(DISTANCE[manifold](x, targets) ** 2), x, 300)
    assert DISTANCE[manifold](found, targets).max() < 2e-3
    optimizer.init(found)
    np.testing.assert_allclose(descended(optimizer, lambda x: 0 * x.sum(), x, 3), x, atol=1e-5)


@pytest.mark.parametrize("manifold", MADE)
def test_huge_steps_stay_on_the_manifold(manifold):
    optimizer = hx.optim.riemannian_sgd(1e3, manifold=manifold)
    found = descended(optimizer, jnp.sum, MADE[manifold](jnp.ones((2, 3)) / 4), 1)
    assert np.isfinite(found).all() and optimizer.init(found).steps == 0


@pytest.mark.parametrize("manifold", MADE)
def test_a_point_off_its_manifold_is_named(manifold):
    points = MADE[manifold](jnp.ones((3, 2))).at[1].set(2)
    with pytest.raises(hx.UserError, match=r"centers\[1\] is not .*Make points with"):
        hx.optim.riemannian_adam(0.1, manifold=manifold).init({"centers": points})


class Prototypes(hx.Objective):
    def __init__(self, task, rngs, *, length: float = 1.0):
        directions = jax.random.normal(rngs.params(), (task.num_classes, task.embedding_dim))
        self.centers = hx.optim.Point(length * sphere.normalize(directions))

    def scores(self, embeddings):
        return embeddings @ self.centers[...].T

    def loss(self, batch):
        scores = self.scores(batch.embeddings)
        return optax.softmax_cross_entropy_with_integer_labels(scores, batch.labels)


ADAM = hx.optim.riemannian_adam(0.05, manifold="sphere")


def fitted(optimizer, loss=Prototypes, **options):
    model, quiet = nnx.Linear(6, 4, rngs=nnx.Rngs(0)), {"progress": False, "plots": False}
    return hx.fit(model, loss, blobs(), optimizer=optimizer, epochs=30, **quiet, **options)


@pytest.mark.slow
def test_fit_keeps_marked_points_on_the_manifold_trains_the_rest_and_resumes(tmp_path):
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), ADAM)
    saving = {"save_every_steps": 3, "keep_checkpoints": 99}
    run = fitted(optimizer, workdir=tmp_path / "whole", **saving)
    assert run.results["accuracy"] == 1
    np.testing.assert_allclose(np.linalg.norm(run.objective.centers[...], axis=1), 1, atol=1e-6)
    resumed = fitted(optimizer, workdir=rewound(run.workdir, tmp_path / "resumed", 3), **saving)
    assert_same_bits(stored_arrays(run.workdir), stored_arrays(resumed.workdir))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("optimizer", "loss", "message"),
    [
        (optax.adam(0.1), Prototypes, "objective.centers is a Point, and this optimizer"),
        (optax.chain(ADAM, optax.scale(0.5)), Prototypes, "nothing after it"),
        (optax.chain(ADAM, optax.add_decayed_weights(0.1)), Prototypes, "nothing after it"),
        (ADAM, "arcface", "no parameter is marked"),
        (
            ADAM,
            functools.partial(Prototypes, length=2.0),
            r"centers\[0\] is not on the unit sphere",
        ),
    ],
)
def test_fit_refuses_what_would_leave_the_manifold(optimizer, loss, message):
    with pytest.raises(hx.UserError, match=message):
        fitted(optimizer, loss)


@pytest.mark.slow
@pytest.mark.parametrize("option", [{"optimizer.ema": 0.9}, {"optimizer.head_rate_scale": 2}])
def test_a_config_cannot_average_or_scale_points(option, tmp_path):
    hx.register_loss("on_points", Prototypes)
    hx.register_optimizer(
        "spherical", lambda rate: hx.optim.riemannian_sgd(rate, manifold="sphere")
    )
    config = tiny_config({"loss.name": "on_points", "optimizer.name": "spherical"} | option)
    with pytest.raises(hx.UserError, match="off its manifold"):
        hx.train(config, tmp_path, data=blobs())
