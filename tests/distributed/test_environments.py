"""Slurm's and Cloud TPU's variables, as their manuals give them. Nothing connects anywhere."""

import os

import jax
import pytest
from jax._src.clusters import ClusterEnv

import hyperspace_jax as hx
from hyperspace_jax.cli.main import main
from hyperspace_jax.distributed import launch
from tests.helpers import blobs, needs_eight_devices, tiny_config

pytestmark = pytest.mark.slow

BATCH = {"SLURM_JOB_ID": "7", "SLURM_NTASKS": "2", "SLURM_PROCID": "0", "SLURM_LOCALID": "0"}
STEP = BATCH | {"SLURM_STEP_NODELIST": "localhost", "SLURM_STEP_NUM_TASKS": "2"}
ARRAY_TASK = STEP | {"SLURM_NTASKS": "1", "SLURM_STEP_NUM_TASKS": "1", "SLURM_ARRAY_TASK_ID": "3"}
POD = {"TPU_WORKER_HOSTNAMES": "localhost,localhost,localhost"}
FOUR_GPUS = {"CUDA_VISIBLE_DEVICES": "0,1,2,3", "SLURM_GPUS_ON_NODE": "4"}
QUICK = tiny_config({"epochs": 1})


@pytest.fixture
def under(monkeypatch):
    return lambda variables: monkeypatch.setattr(os, "environ", {**os.environ, **variables})


@pytest.mark.parametrize(
    ("tasks", "variables", "expected"),
    [
        ("1(x2)", FOUR_GPUS, []),
        ("1(x2)", {}, []),
        ("4(x2)", FOUR_GPUS | {"SLURM_LOCALID": "3"}, [3]),
        ("2(x2)", FOUR_GPUS | {"SLURM_LOCALID": "1"}, [2, 3]),
        ("4(x2),2", FOUR_GPUS | {"SLURM_NODEID": "2"}, [0, 1]),
        ("4", FOUR_GPUS | {"CUDA_VISIBLE_DEVICES": "0", "SLURM_LOCALID": "3"}, []),
        (
            "2",
            {"CUDA_VISIBLE_DEVICES": "0,1", "SLURM_GPUS_PER_TASK": "2", "SLURM_LOCALID": "1"},
            [],
        ),
    ],
)
def test_slurms_tasks_share_all_of_a_nodes_gpus(under, monkeypatch, tasks, variables, expected):
    """To JAX, no ids mean all that are visible."""
    found = []

    def initialize(local_device_ids=None, **_):
        given = None, None, None, local_device_ids, "slurm", 1
        found.append(ClusterEnv.auto_detect_unset_distributed_params(*given)[-1])

    under(STEP | {"SLURM_STEP_TASKS_PER_NODE": tasks} | variables)
    monkeypatch.setattr(jax.distributed, "initialize", initialize)
    monkeypatch.setattr(launch, "start", lambda: None)
    launch.connect(None, None, None)
    assert found == [expected]


def test_gpus_that_cannot_be_shared_equally_are_refused_unless_the_user_chooses(under):
    under(STEP | FOUR_GPUS | {"SLURM_STEP_TASKS_PER_NODE": "3"})
    with pytest.raises(hx.UserError, match="3 Slurm tasks cannot share this node's 4 GPUs"):
        launch.own_gpus()
    under({"JAX_LOCAL_DEVICE_IDS": "1"})
    assert launch.own_gpus() is None


@pytest.mark.parametrize(("variables", "cause"), [(STEP, "step has 2 tasks"), (POD, "has 3 hosts")])
@pytest.mark.parametrize("command", ["train", "sweep"])
def test_hosts_that_would_each_write_are_refused(
    under, tmp_path, capsys, variables, cause, command
):
    under(variables)
    assert main([command, "--config=distarc:digits", f"--workdir={tmp_path / 'run'}"]) == 2
    message = capsys.readouterr().err
    assert cause in message and "--distributed" in message and not (tmp_path / "run").exists()


def test_a_pod_that_only_its_backend_knows_of_is_refused(monkeypatch, tmp_path):
    monkeypatch.setattr(jax, "process_count", lambda: 4)
    with pytest.raises(hx.UserError, match="pod has 4 hosts"):
        hx.train(QUICK, tmp_path, data=blobs())


@pytest.mark.parametrize("variables", [BATCH, ARRAY_TASK, POD | {"TPU_PROCESS_BOUNDS": "1,1,1"}])
def test_a_process_that_is_alone_trains(under, tmp_path, variables):
    under(variables)
    assert hx.train(QUICK, tmp_path, data=blobs()).results


def test_the_tasks_of_a_step_may_share_a_sweep(under, tmp_path):
    under(STEP)
    done = [hx.sweep(QUICK, tmp_path, seeds=[0, 1], job=(at, 2), data=blobs()) for at in (0, 1)]
    assert done[0] == [] and done[1][0]["seeds"] == 2


@needs_eight_devices
def test_the_first_line_says_what_is_seen(tmp_path, capsys):
    chosen = {"num_devices": None, "head.shards": 2, "logging.progress": True, "epochs": 1}
    hx.train(tiny_config(chosen | {"loss.name": "arcface"}), tmp_path, data=blobs())
    assert capsys.readouterr().err.startswith(
        "hyperspace: hosts: 1, slices: 1, devices: 8 of 8 (cpu), mesh: 4 data x 2 classes, memory: "
    )
