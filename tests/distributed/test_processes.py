"""Real processes on loopback, as the hosts of one job."""

import inspect
import sys

import numpy as np
import pytest

import hyperspace_jax as hx
from tests.formats import class_folders
from tests.helpers import (
    ROOT,
    TINY,
    TWO_DEVICES,
    blobs,
    free_address,
    rewound,
    started,
    stored_arrays,
    tiny_config,
)

pytestmark = pytest.mark.slow

# It cannot import the helpers, which start JAX's backend.
START = f"""
import os, signal, sys, time
import jax
import hyperspace_jax as hx
import numpy as np
TINY = {TINY}
{inspect.getsource(blobs)}{inspect.getsource(tiny_config)}
address, count, index = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
def connect():
    own = dict(cluster_detection_method="deactivate", coordinator_bind_address=address)
    jax.distributed.initialize(address, count, index, heartbeat_timeout_seconds=20, **own)
"""


def hosts(code, count=2, env=TWO_DEVICES):
    command = [sys.executable, "-c", START + code, free_address(), str(count)]
    return started(*([*command, str(at)] for at in range(count)), env=env, cwd=ROOT)


def statuses(processes):
    errors = [process.communicate(timeout=400)[1] for process in processes]
    print(*errors)
    return [process.returncode for process in processes]


@pytest.mark.parametrize("when", ["reading", "before train"])
@pytest.mark.long
def test_a_sigterm_while_a_resumed_run_starts_stops_every_host(tmp_path, when):
    chosen = {"epochs": 10**5, "num_devices": None, "logging.validate_every_epochs": 10**5}
    run = hx.train(tiny_config(chosen), tmp_path / "run", data=blobs(), callbacks=[lambda _: True])
    resumed = rewound(run.workdir, tmp_path / "resumed", run.step)
    (resumed / "stopped.json").unlink()
    code = f"""
def terminate(now):
    if now == "{when}" and (index == 1 or now == "reading"):
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(2)
class Data(dict):
    def __iter__(self):
        return terminate("reading") or super().__iter__()
connect()
terminate("before train")
hx.train(tiny_config({chosen}), "{resumed}", data=Data(blobs()))
"""
    with hosts(code) as both:
        assert statuses(both) == [-15, -15]  # A shell and Slurm call this 143.
    assert hx.load_run(resumed).step == run.step


def test_hosts_meet_before_they_read_and_may_share_rows(tmp_path):
    """JAX's two minutes would start with the backend. Here both hosts hold every example."""
    code = f"""
class Data(dict):
    def __iter__(self):
        assert jax._src.xla_bridge.backends_are_initialized()
        return super().__iter__()
connect()
config = tiny_config({{"num_devices": None, "head.shards": 2, "epochs": 2}})
hx.sweep(config, "{tmp_path}", data=Data(blobs()))

from hyperspace_jax.distributed import hosts, meshes
devices = np.array(jax.devices())[[0, 2, 1, 3]].reshape(2, 2)
for grid in (devices, devices.T, devices.reshape(1, 4)):
    sharding = meshes.beside_classes(jax.sharding.Mesh(grid, ("data", "classes")))
    whole = np.arange(16.0).reshape(8, 2)
    batch = hosts.assembled(whole[hosts.own_rows(sharding, 8)], sharding, 8)
    np.testing.assert_array_equal(hosts.fetched(batch), whole)
"""
    with hosts(code) as both:
        assert statuses(both) == [0, 0]


@pytest.mark.long
def test_three_hosts_whose_rows_partly_overlap_evaluate_a_sharded_head(tmp_path):
    """With three shards on hosts of two devices, one host holds all rows and the others half."""
    chosen = {"num_devices": None, "head.shards": 3, "epochs": 2, "batch_size": 12}
    with hosts(
        f'connect(); hx.train(tiny_config({chosen}), "{tmp_path}", data=blobs())', 3
    ) as all_:
        assert statuses(all_) == [0, 0, 0]
    run = hx.load_run(tmp_path)
    assert run.results["accuracy"] == np.mean(run.predict(blobs()["x_test"]) == blobs()["y_test"])


@pytest.mark.long
def test_four_hosts_in_two_slices_lose_one_and_two_resume_to_the_same_weights(tmp_path):
    class_folders(tmp_path / "photos", count=40)
    chosen = {"num_devices": None, "head.shards": 2, "model.channels": (4,), "epochs": 4}
    chosen |= {"augment.crop_area": 0.5, "optimizer.name": "sgd", "optimizer.learning_rate": 0.003}
    chosen |= {"checkpoint.every_steps": 8, "logging.every_steps": 1}

    def job(name, count, victim=None):
        code = f"""
from pathlib import Path
from hyperspace_jax.distributed import meshes
from hyperspace_jax.runs import checkpoints, metrics_log
meshes.slice_of = lambda device: device.process_index % 2  # Not in the devices' own order.
def die(log, record, state, logged=metrics_log.MetricsLog.on_record):
    logged(log, record, state)
    while index == {victim} and record["step"] == 12:
        if checkpoints.latest_step(Path("{tmp_path / name}/checkpoints")) == 8:
            os.kill(os.getpid(), signal.SIGKILL)
metrics_log.MetricsLog.on_record = die
connect()
for line in meshes.make_mesh(None, 2).devices:
    assert len(set(map(meshes.slice_of, line))) == 1
hx.train(tiny_config({chosen}, "distarc:images"), "{tmp_path / name}", data="{tmp_path}/photos")
"""
        with hosts(code, count) as processes:
            return statuses(processes)

    assert job("whole", 4) == [0] * 4
    assert all(job("broken", 4, victim=2)) and hx.load_run(tmp_path / "broken").step == 8
    assert job("broken", 2) == [0, 0]
    ours, theirs = stored_arrays(tmp_path / "broken"), stored_arrays(tmp_path / "whole")
    assert ours["step"] == theirs["step"] == 27
    worst = max(
        np.abs(ours[name] - theirs[name]).max() for name in ours if name.startswith("params")
    )
    print(worst)
    assert worst <= 1e-5
