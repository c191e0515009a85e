import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import hyperspace_jax as hx
from hyperspace_jax.optim.optimizers import OPTIMIZERS
from hyperspace_jax.optim.schedules import SCHEDULES, make_schedule
from hyperspace_jax.optim.spec import OptimizerSpec
from tests.helpers import (
    assert_close,
    assert_same_bits,
    blobs,
    first_step,
    needs_eight_devices,
    prepared,
    rewound,
    stored_arrays,
)
from tests.own_parts import Net, config

pytestmark = pytest.mark.slow

DATA = blobs()
START = {
    "kernel": jnp.arange(1.0, 7).reshape(2, 3),
    "bias": jnp.ones(3),
    "conv": jnp.ones((2, 2, 2)),
}
MATRICES = {"kernel": True, "bias": False, "conv": True}


def descended(optimizer, steps=4):
    @jax.jit
    def step(weights, state):
        value, gradient = jax.value_and_grad(lambda w: optax.tree.norm(w) ** 2)(weights)
        update = optax.with_extra_args_support(optimizer).update
        updates, state = update(gradient, state, weights, value=value)
        return optax.apply_updates(weights, updates), state

    weights, state = START, optimizer.init(START)
    for _ in range(steps):
        weights, state = step(weights, state)
    return np.concatenate([array.ravel() for array in jax.tree.leaves(weights)])


def ours(spec, **options):
    parts = {"optimizer": OPTIMIZERS.choose(spec), "schedule": SCHEDULES.choose("constant")}
    return OptimizerSpec(**parts, **options).at(0.1)[0]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", sorted(set(OPTIMIZERS.built_in) - {"sgd"}))
def test_each_name_gives_optaxs_own_steps(name):
    theirs = getattr(optax, name, None) or getattr(optax.contrib, name)
    decay = {"weight_decay": 0.0} if name in ("adamw", "adamaxw", "lion") else {}
    assert_close(descended(ours(name)), descended(theirs(0.1, **decay)))
    assert np.isfinite(descended(ours(name, weight_decay=0.1), steps=1)).all()


@pytest.mark.parametrize(
    ("spec", "decay_on", "theirs"),
    [
        ("lion(b1=0.8)", "matrices", optax.lion(0.1, 0.8, weight_decay=0.3, mask=MATRICES)),
        ("adamw", "all", optax.adamw(0.1, weight_decay=0.3)),
        ("sgd", "all", optax.chain(optax.add_decayed_weights(0.3), optax.sgd(0.1, 0.9))),
        (
            "adam",
            "matrices",
            optax.chain(optax.add_decayed_weights(0.3, MATRICES), optax.adam(0.1)),
        ),
        ("muon", "all", optax.contrib.muon(0.1, weight_decay=0.3, adam_weight_decay=0.3)),
    ],
)
def test_weight_decay_takes_each_optimizers_own_form(spec, decay_on, theirs):
    assert_close(descended(ours(spec, weight_decay=0.3, decay_on=decay_on)), descended(theirs))


def test_an_optimizer_with_no_mask_still_spares_the_biases():
    found, plain = descended(ours("muon", weight_decay=0.3)), descended(ours("muon"))
    decayed = descended(ours("muon", weight_decay=0.3, decay_on="all"))
    assert_close(found, np.concatenate([plain[:3], decayed[3:]]))


@pytest.mark.parametrize(
    ("spec", "theirs"),
    [
        ("linear_schedule", optax.linear_schedule(2, 0, 20)),
        ("polynomial_schedule(power=2,end_value=0.1)", optax.polynomial_schedule(2, 0.2, 2, 20)),
        ("exponential_decay(transition_steps=5)", optax.exponential_decay(2, 5, 0.1)),
        ("cosine_onecycle_schedule", optax.cosine_onecycle_schedule(20, 2)),
        (
            "warmup_cosine_decay_schedule(warmup_steps=4)",
            optax.warmup_cosine_decay_schedule(0, 2, 4, 20),
        ),
        (
            "piecewise_constant_schedule(boundaries_and_scales=[[5,0.5]])",
            optax.piecewise_constant_schedule(2, {5: 0.5}),
        ),
        ("sgdr_schedule(cycles=2)", lambda step: 1 + np.cos(np.pi * (step % 10) / 10)),
    ],
)
def test_optaxs_schedules_span_the_run_in_units_of_the_rate(spec, theirs):
    schedule = make_schedule(SCHEDULES.choose(spec), peak=2, steps=20, warmup_fraction=0)
    assert_close([schedule(step) for step in range(20)], [theirs(step) for step in range(20)])


@pytest.mark.parametrize("name", SCHEDULES.built_in)
def test_every_schedule_works_at_its_defaults(name):
    schedule = make_schedule(SCHEDULES.choose(name), peak=1, steps=20, warmup_fraction=0)
    assert 0.9 < max(map(jax.jit(schedule), range(20))) <= 1 + 1e-6


def change_in_one_step(chosen, model=None):
    job = prepared(config(chosen, model), DATA)
    before = jax.tree.map(np.array, job.start.params)
    state, metrics = first_step(job)
    return jax.tree.map(np.subtract, state.params, before), metrics


def test_an_own_optimizer_and_schedule_get_their_options():
    def signs(learning_rate, *, size=1.0):
        return optax.chain(optax.sign_sgd(learning_rate), optax.scale(size))

    hx.register_optimizer("signs", signs)
    hx.register_schedule("slow", lambda steps, *, by=1: lambda step: by / steps)
    chosen = {"optimizer.name": "signs", "optimizer.size": 3, "schedule.name": "slow"}
    change, metrics = change_in_one_step(chosen | {"schedule.by": 2})
    assert metrics["learning_rate"] == pytest.approx(0.02 * 2 / 81)
    assert_close(np.abs(change["objective"]["bias"]), np.full(3, 3 * 0.02 * 2 / 81))


def test_the_head_and_the_backbone_have_rates_of_their_own():
    plain, _ = change_in_one_step({"optimizer.weight_decay": 0.1})
    scales = {"optimizer.head_rate_scale": 10, "optimizer.backbone_rate_scale": 0.5}
    scaled, _ = change_in_one_step(scales | {"optimizer.weight_decay": 0.1})
    for part, scale in (("objective", 10), ("encoder", 0.5)):
        for new, old in zip(*map(jax.tree.leaves, (scaled[part], plain[part])), strict=True):
            assert_close(new, scale * old, 1e-4)


def test_the_moving_average_is_what_is_evaluated_and_it_resumes_exactly(tmp_path):
    chosen = {"optimizer.ema": 0.5, "epochs": 1, "checkpoint.every_steps": 1, "checkpoint.keep": 9}
    run = hx.train(config(chosen, Net), tmp_path / "run", data=DATA)
    each = [stored_arrays(run.workdir, step) for step in range(1, 8)]
    weights = [arrays["params.objective.weights"] for arrays in each]
    assert_close(run.objective.weights[...], np.average(weights, 0, 2.0 ** np.arange(7)))
    variances = [arrays["variables.encoder.backbone.module.norm.var"] for arrays in each]
    assert_close(
        run.encoder.backbone.module.norm.var[...], np.average(variances, 0, 2.0 ** np.arange(7))
    )
    assert run.evaluate(DATA)["ece"] == pytest.approx(run.results["ece"], rel=1e-5)

    hx.train(run.config, rewound(run.workdir, tmp_path / "again", 3), data=DATA)
    assert_same_bits(stored_arrays(tmp_path / "again"), each[-1])


@needs_eight_devices
@pytest.mark.parametrize("name", ["adafactor", "muon"])
@pytest.mark.long
def test_other_optimizers_train_a_sharded_head_and_resume(tmp_path, name):
    chosen = {"optimizer.name": name, "num_devices": 8, "head.shards": 2, "optimizer.ema": 0.5}
    chosen |= {"epochs": 2, "checkpoint.every_steps": 5, "checkpoint.keep": 9}
    run = hx.train(config(chosen | {"optimizer.weight_decay": 0.1}), tmp_path / "run", data=DATA)
    hx.train(run.config, rewound(run.workdir, tmp_path / "again", 5), data=DATA)
    assert_same_bits(stored_arrays(tmp_path / "again"), stored_arrays(run.workdir))
    assert run.predict(DATA["x_test"]).shape == (39,)


def test_an_optimizer_may_follow_the_loss(tmp_path):
    plateau = optax.contrib.reduce_on_plateau
    hx.register_optimizer("mine", lambda rate: optax.chain(optax.adam(rate), plateau()))
    assert (
        hx.train(config({"optimizer.name": "mine"}), tmp_path, data=DATA).results["accuracy"] == 1
    )


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        ({"optimizer.name": "loin"}, 'Did you mean "lion"'),
        ({"optimizer.name": "lbfgs"}, "needs the whole data"),
        ({"optimizer.name": "lion", "optimizer.eps": 1}, "has no effect when optimizer.name"),
        ({"optimizer.name": "lion", "optimizer.tuned_at_batch": 8}, "no rule is known"),
        ({"optimizer.decay_on": "all"}, "weight_decay is 0"),
        ({"optimizer.name": "bad"}, '"bad" returned None. Return an optax'),
        ({"schedule.name": "bad"}, '"bad" gave a value of type float. It must return a function'),
    ],
)
def test_bad_choices_are_refused_before_the_folder_exists(tmp_path, chosen, message):
    hx.register_optimizer("bad", lambda learning_rate: None)
    hx.register_schedule("bad", lambda step: 0.5)
    with pytest.raises(hx.UserError, match=message):
        hx.train(config(chosen), tmp_path / "run", data=DATA)
    assert not (tmp_path / "run").exists()


def test_the_average_of_bfloat16_weights_is_kept_in_float32(tmp_path):
    def narrow(task, rngs):
        return nnx.Linear(6, 4, param_dtype=jnp.bfloat16, rngs=rngs)

    run = hx.train(config({"optimizer.ema": 0.99}, narrow), tmp_path, data=DATA)
    average = stored_arrays(tmp_path)["average.params.encoder.backbone.module.kernel"]
    assert average.dtype == np.float32
    np.testing.assert_array_equal(
        run.encoder.backbone.module.kernel[...], average.astype(jnp.bfloat16)
    )
