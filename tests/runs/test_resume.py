import signal
import subprocess
import time

import jax.numpy as jnp
import numpy as np
import pytest

import hyperspace_jax as hx
from hyperspace_jax.distributed import meshes
from hyperspace_jax.objectives.softmax import CrossEntropy
from hyperspace_jax.runs import checkpoints
from tests.helpers import (
    COMMAND,
    ONE_DEVICE,
    assert_close,
    assert_finite,
    assert_same_bits,
    blobs,
    needs_eight_devices,
    prepared,
    rewound,
    stored_arrays,
    tiny_config,
    tiny_flags,
)

# Every source of randomness and state: shuffling, augmentation, dropout and batch norm.
EVERYTHING = {"augment.shift": 1, "augment.noise": 0.1, "model.dropout": 0.2, "checkpoint.keep": 99}
IMAGES = blobs(shape=(8, 8, 1))


def untimed(workdir):
    return [
        record | {"rows_per_second": 0, "input_wait_share": 0}
        for record in hx.load_run(workdir).history
    ]


@pytest.mark.long
def test_a_killed_run_ends_with_the_same_bits_as_an_unbroken_one(tmp_path):
    np.savez(tmp_path / "images.npz", **IMAGES)
    flags = tiny_flags(EVERYTHING | {"epochs": 60, "checkpoint.every_steps": 50})
    command = [*COMMAND, "train", "--config=distarc:images", "--data=images.npz", *flags]
    launch = {"cwd": tmp_path, "env": ONE_DEVICE}
    subprocess.run([*command, "--workdir=unbroken"], check=True, **launch)

    for step in (50, 200):
        with subprocess.Popen([*command, "--workdir=killed"], **launch) as process:
            # Dies as soon as this step's save begins.
            while not list(tmp_path.glob(f"killed/checkpoints/{step}*")):
                assert process.poll() is None
                time.sleep(0.002)
            process.kill()
        assert process.returncode == -signal.SIGKILL
        assert not (tmp_path / "killed" / "results.json").exists()
    subprocess.run([*command, "--workdir=killed"], check=True, **launch)

    assert_same_bits(stored_arrays(tmp_path / "killed"), stored_arrays(tmp_path / "unbroken"))
    assert untimed(tmp_path / "killed") == untimed(tmp_path / "unbroken")


@pytest.mark.backend
def test_a_half_written_checkpoint_and_log_line_are_written_again(tmp_path):
    overrides = EVERYTHING | {"epochs": 1, "checkpoint.every_steps": 2}
    config = tiny_config(overrides, "distarc:images")
    hx.train(config, tmp_path / "whole", data=IMAGES)
    broken = rewound(tmp_path / "whole", tmp_path / "broken", 2)
    (broken / "checkpoints" / "4.orbax-checkpoint-tmp" / "default").mkdir(parents=True)
    with (broken / "metrics.jsonl").open("a") as log:
        log.write('{"step": 8, "lo')

    assert (hx.load_run(broken).step, hx.load_run(broken).results) == (2, {})
    hx.train(config, broken, data=IMAGES)
    for step in (4, 7):
        assert_same_bits(stored_arrays(broken, step), stored_arrays(tmp_path / "whole", step))
    assert untimed(broken) == untimed(tmp_path / "whole")


def test_a_run_killed_after_its_last_save_only_writes_its_results(finished_run, tmp_path):
    broken = rewound(finished_run.workdir, tmp_path / "run", finished_run.step)
    assert hx.train(tiny_config(), broken, data=blobs()).results == finished_run.results


@needs_eight_devices
def test_a_run_saved_on_eight_devices_opens_on_one_and_resumes_on_two(tmp_path):
    def config(devices):
        return tiny_config({"epochs": 1, "checkpoint.every_steps": 4, "num_devices": devices})

    hx.train(config(8), tmp_path / "eight", data=blobs())
    template, one = prepared(config(1), blobs()).start, meshes.replicated(meshes.make_mesh(1))
    state = checkpoints.restore(tmp_path / "eight" / "checkpoints", 4, template, one)
    stored = stored_arrays(tmp_path / "eight", 4)
    assert state.step == 4
    moments = state.optimizer["adam"].mu["objective"]["weights"]
    np.testing.assert_array_equal(moments, stored["optimizer.adam.mu.objective.weights"])

    hx.train(config(2), rewound(tmp_path / "eight", tmp_path / "two", 4), data=blobs())
    resumed, unbroken = stored_arrays(tmp_path / "two"), stored_arrays(tmp_path / "eight")
    for name in unbroken:
        assert_close(resumed[name], unbroken[name], 1e-4)


class Faulty(CrossEntropy):
    def __init__(self, task, rngs, *, fault: str = "loss"):
        super().__init__(task, rngs)
        self.fault = fault

    def loss(self, batch):
        healthy = jnp.where(batch.step == 10, 0.0, 1.0)
        extra = jnp.log(healthy) if self.fault == "loss" else jnp.sqrt(healthy + 0 * self.bias[0])
        return super().loss(batch) + extra


@pytest.mark.parametrize("fault", ["loss", "gradient norm"])
def test_a_non_finite_step_is_named_and_the_last_good_checkpoint_kept(tmp_path, fault):
    hx.register_loss("faulty", Faulty)
    config = tiny_config({"loss.name": "faulty", "loss.fault": fault, "checkpoint.every_steps": 4})
    with pytest.raises(hx.DivergenceError, match=f"The {fault} is .* at step 11.*of step 8"):
        hx.train(config, tmp_path, data=blobs())
    assert hx.load_run(tmp_path).step == 8
    assert_finite(stored_arrays(tmp_path))


@pytest.mark.parametrize(
    ("weight_decay", "message"),
    [(1e10, "A weight is not finite after step 1"), (0, "Validation gives NaN after step 1")],
)
def test_weights_ruined_by_a_step_of_finite_loss_are_not_saved(tmp_path, weight_decay, message):
    overrides = {"optimizer.learning_rate": 1e30, "optimizer.weight_decay": weight_decay}
    config = tiny_config(overrides | {"epochs": 1, "batch_size": 128})
    with pytest.raises(hx.DivergenceError, match=message):
        hx.train(config, tmp_path, data=blobs())
    assert hx.load_run(tmp_path).step == 0
