import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import hyperspace_jax as hx
from hyperspace_jax.optim import schedules
from hyperspace_jax.optim.optimizers import OPTIMIZERS
from hyperspace_jax.optim.spec import OptimizerSpec
from tests.helpers import (
    assert_close,
    assert_finite,
    blobs,
    first_step,
    needs_eight_devices,
    no_kept_programs,
    prepared,
    tiny_config,
)

IMAGES = blobs(shape=(8, 8, 1))
RANDOM_PARTS = {
    "augment.shift": 1,
    "augment.flip": True,
    "augment.noise": 0.1,
    "model.dropout": 0.2,
}


@needs_eight_devices
@pytest.mark.parametrize("loss", ["distarc", "noisy_softmax", "supcon"])
def test_one_device_and_eight_take_the_same_step(loss):
    def take(devices):
        overrides = {"loss.name": loss, "optimizer.name": "sgd", "num_devices": devices}
        state, metrics = first_step(
            prepared(tiny_config(overrides | RANDOM_PARTS, "distarc:images"), IMAGES)
        )
        assert len(state.step.devices()) == devices
        gradients = state.optimizer["momentum"].trace  # After one step, the gradient itself.
        return metrics["loss"], gradients, state.variables

    jax.tree.map(assert_close, take(8), take(1))


def test_the_state_is_donated():
    job = prepared(tiny_config(), blobs())
    first_step(job)
    assert all(array.is_deleted() for array in jax.tree.leaves(job.start.params))


def test_bfloat16_computes_narrow_and_keeps_weights_and_optimizer_in_float32():
    job = prepared(tiny_config({"compute_dtype": "bfloat16"}, "distarc:images"), IMAGES)
    (stage,) = job.stages
    program = stage.traced.lower().as_text()
    factors = re.findall(r"stablehlo\.(?:convolution|dot_general).* : \((.*)\) ->", program)
    assert factors and all(pair.count("bf16>") == 2 for pair in factors)
    state, metrics = first_step(job)
    kept = (state.params, state.variables, state.optimizer["adam"].nu, metrics["loss"])
    assert {array.dtype for array in jax.tree.leaves(kept)} == {np.dtype("float32")}


def test_adam_in_bfloat16_survives_a_gradient_of_exactly_zero():
    data = blobs()
    data["x_train"][:, 0] = 0
    state, _ = first_step(prepared(tiny_config({"compute_dtype": "bfloat16"}), data))
    assert not state.optimizer["adam"].nu["encoder"]["backbone"]["hidden"][0]["kernel"][0].any()
    assert_finite(state.params)


def test_the_step_compiles_once_in_a_whole_run(tmp_path, caplog):
    with jax.log_compiles(), no_kept_programs():
        hx.train(tiny_config({"checkpoint.every_steps": 20}), tmp_path, data=blobs())
    assert caplog.text.count("Compiling jit(train_steps)") == 1


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("adamw", optax.adamw(0.1, weight_decay=0.3)),
        ("sgd", optax.chain(optax.add_decayed_weights(0.3), optax.sgd(0.1, 0.9))),
    ],
)
def test_optimizers_match_optaxs_with_clipping(ours, theirs):
    def descend(optimizer):
        weights = jnp.arange(6.0).reshape(2, 3)
        state = optimizer.init(weights)
        for _ in range(4):
            updates, state = optimizer.update(jnp.sin(weights), state, weights)
            weights += updates
        return weights

    parts = {
        "optimizer": OPTIMIZERS.choose(ours),
        "schedule": schedules.SCHEDULES.choose("constant"),
    }
    built, _ = OptimizerSpec(**parts, weight_decay=0.3, clip_norm=1.0).at(0.1)
    assert_close(descend(built), descend(optax.chain(optax.clip_by_global_norm(1.0), theirs)))


@pytest.mark.parametrize(
    ("name", "after_warmup"),
    [
        ("constant", [2] * 8),
        ("cosine", 1 + np.cos(np.pi * np.arange(8) / 8)),
        ("stepwise", [2, 2, 2, 2, 0.2, 0.2, 0.02, 0.02]),
    ],
)
def test_schedules_warm_up_and_then_follow_their_shape(name, after_warmup):
    shape = schedules.SCHEDULES.choose(name)
    schedule = schedules.make_schedule(shape, peak=2, steps=10, warmup_fraction=0.2)
    assert_close([schedule(step) for step in range(10)], [1, 2, *after_warmup])
