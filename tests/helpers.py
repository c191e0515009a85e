"""Small data, small configs and comparisons that many tests share."""

import collections
import contextlib
import os
import shutil
import socket
import subprocess
import sys
import types
from pathlib import Path
from unittest import mock

import huggingface_hub
import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
from flax import nnx

import hyperspace_jax as hx
from hyperspace_jax import build
from hyperspace_jax.data import named
from hyperspace_jax.models.registry import MODELS
from hyperspace_jax.options import checking
from hyperspace_jax.runs import checkpoints, describing, final_evaluation, preparing

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-m", "hyperspace_jax"]
ONE_DEVICE = {**os.environ, "JAX_NUM_CPU_DEVICES": "1", "XLA_FLAGS": ""}
TWO_DEVICES = {**os.environ, "JAX_NUM_CPU_DEVICES": "2", "GLOO_SOCKET_IFNAME": "lo"}

needs_eight_devices = pytest.mark.skipif(jax.device_count() < 8, reason="needs eight devices")


def reference(name):
    return dict(np.load(ROOT / "tests" / "reference" / f"{name}.npz"))


def real_data(name):
    """Tests never download, so they take only what is there."""
    if not (path := named.folder() / name).exists():
        pytest.skip(f"needs {path}")
    return path


def cached_weights(name, last="preprocessor_config.json"):
    files = ["model.safetensors", "config.json"] + [last] * ("timm/" not in name)
    if not all(isinstance(huggingface_hub.try_to_load_from_cache(name, f), str) for f in files):
        pytest.skip(f"fetch {name} first, with hx.load_backbone")


def assert_close(actual, expected, tolerance=1e-5):
    """The largest difference, over the expected array's largest magnitude, is within tolerance."""
    actual, expected = np.asarray(actual, float), np.asarray(expected, float)
    assert actual.shape == expected.shape
    assert np.abs(actual - expected).max() <= tolerance * np.abs(expected).max()


def assert_finite(tree):
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(tree))


def assert_highest_precision(function, *arguments):
    """A CPU hides a low matmul precision, so read what a TPU would be asked for."""
    exported = jax.export.export(jax.jit(function), platforms=["tpu", "cuda"])(*arguments)
    products = [line for line in exported.mlir_module().splitlines() if "dot_general %" in line]
    assert products
    assert all("HIGHEST, HIGHEST" in line for line in products)


@contextlib.contextmanager
def in_small_blocks(fewest=8):
    """While it is entered, losses that are traced take a few classes at a time."""
    sizes = {"_MAX_WHOLE_LOGITS": 0, "_BLOCK_LOGITS": 0, "_MIN_CLASSES": fewest}
    with mock.patch.multiple("hyperspace_jax.losses.blocks", **sizes), no_kept_programs():
        yield


def no_kept_programs():
    return mock.patch("hyperspace_jax.distributed.programs._kept", collections.OrderedDict())


def on_a_small_device(capacity=2**22):
    """While it is entered, blocks hold 8,192 values, and half a megabyte may stay on a device."""
    return mock.patch("hyperspace_jax.distributed.memory.capacity", lambda: capacity)


def numeric_gradient(function, x, step=1e-6):
    """Central differences in float64."""
    gradient = np.zeros_like(x)
    for index in np.ndindex(x.shape):
        nudge = np.zeros_like(x)
        nudge[index] = step
        gradient[index] = (function(x + nudge) - function(x - nudge)) / (2 * step)
    return gradient


def blobs(labels=(0, 1, 2), shape=(6,), seed=0, train_rows=120):
    """Well separated classes: by default 120 training, and 39 test examples."""
    random = np.random.default_rng(seed)
    centres = 4 * random.normal(size=(len(labels), *shape))
    arrays = {}
    for split, rows in (("train", train_rows), ("test", 39)):
        classes = np.arange(rows) % len(labels)
        arrays[f"x_{split}"] = centres[classes] + 0.5 * random.normal(size=(rows, *shape))
        arrays[f"y_{split}"] = np.array(labels)[classes]
    return arrays


TINY = {
    "epochs": 12,
    "batch_size": 16,
    "num_devices": 1,
    "model.hidden": (16,),
    "model.embedding_dim": 4,
    "model.output_scale": 10,
    "optimizer.learning_rate": 0.02,
    "augment.noise": 0,
    "model.dropout": 0,
    "schedule.warmup_fraction": 0,
    "logging.progress": False,
    "logging.plots": False,
    "logging.validate_every_epochs": 4,
}
PAIR_TINY = {
    **{name: value for name, value in TINY.items() if name != "model.output_scale"},
    "model.embedding_dim": 8,
    "augment.neighbor_noise": 0,
    "optimizer.weight_decay": 0,
}


def tiny_config(overrides=None, recipe="distarc:vectors"):
    return hx.get_config(recipe, {**TINY, **(overrides or {})})


def tiny_flags(overrides=None):
    return [f"--config.{name}={value}" for name, value in {**TINY, **(overrides or {})}.items()]


def model(name, shape, dim, **options):
    task = hx.Task(class_names=(), embedding_dim=dim, input_shape=shape)
    return MODELS.find(name)(task, nnx.Rngs(0), **options)


def loaded(config, data, tree=None, pairs=None):
    """What a run would ask of its folder, and its data set."""
    plan = build.plan(*build.dataset(checking.check(config), data, tree, pairs))
    return describing.describe(plan, None)[0], plan.dataset


def labelled_dataset(config, data):
    return build.dataset(checking.check(config), data)[1]


def prepared(config, data, tree=None, pairs=None):
    """A run's plan, stages and first state, with no folder."""
    plan = build.plan(*build.dataset(checking.check(config), data, tree, pairs))
    request, warm_start = describing.describe(plan, None)
    evaluators = final_evaluation.checked_evaluators(plan, request.manifest)
    setup, stages = preparing.prepare(plan, request.manifest, warm_start)
    return types.SimpleNamespace(
        plan=plan,
        setup=setup,
        stages=stages,
        start=setup.start,
        evaluators=evaluators,
        context=lambda state: final_evaluation.context_of(plan, request.manifest, setup, state),
    )


def first_step(job, stage=-1):
    """The state and the metrics after one step of a stage."""
    stage = job.stages[stage]
    state, metrics = stage.advance(job.start, stage.feed(stage.first_step)(1))
    return state, {name: values[0] for name, values in metrics.items()}


def rewound(source, target, step):
    """A copy of a finished run, as a kill just after this step's checkpoint would leave it."""
    shutil.copytree(source, target)
    (target / "results.json").unlink()
    for folder in (target / "checkpoints").iterdir():
        if int(folder.name) > step:
            shutil.rmtree(folder)
    return target


def stored_arrays(workdir, step=None):
    """Every array of a checkpoint, read by Orbax alone."""
    folder = Path(workdir) / "checkpoints"
    path = folder / str(checkpoints.latest_step(folder) if step is None else step) / "default"
    with ocp.PyTreeCheckpointer() as reader:
        names = reader.metadata(path).item_metadata.tree
        as_numpy = {name: ocp.RestoreArgs(restore_type=np.ndarray) for name in names}
        return reader.restore(path, restore_args=as_numpy)


def assert_same_bits(first, second):
    assert first.keys() == second.keys()
    assert [name for name in first if first[name].tobytes() != second[name].tobytes()] == []


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def train_at_full_speed(workdir, *flags):
    """In a process of its own, where the compiler optimises."""
    command = [*COMMAND, "train", f"--workdir={workdir}", "--config.logging.plots=false", *flags]
    subprocess.run(command, check=True, env=ONE_DEVICE)
    return hx.load_run(workdir)


def run_python(code, env=ONE_DEVICE, **options):
    done = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, env=env, **options
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def free_address():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{listener.getsockname()[1]}"


@contextlib.contextmanager
def started(*commands, **options):
    piped = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen(command, **piped, **options) for command in commands]
    try:
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.communicate()


def public_names(module=hx, path="hx"):
    """Every public function and class, by its dotted name."""
    found = {}
    for name in module.__all__:
        member = getattr(module, name)
        is_module = isinstance(member, type(hx))
        found |= public_names(member, f"{path}.{name}") if is_module else {f"{path}.{name}": member}
    return found
