"""The script that opens docs/extending.md, in real processes."""

import re
import signal
import subprocess
import sys

import jax
import numpy as np
import pytest

import hyperspace_jax as hx
from tests.helpers import (
    ONE_DEVICE,
    ROOT,
    TWO_DEVICES,
    assert_same_bits,
    free_address,
    started,
    stored_arrays,
)

SCRIPT = re.search(r"```python\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.DOTALL)[1]
KILLER = """
import os, time
from pathlib import Path
def print(record):
    if isinstance(record, dict) and "KILL" in os.environ and record["step"] > 200:
        while len([*Path("runs/own/checkpoints").glob("[1-9]*[0-9]")]) < 1:
            time.sleep(0.1)
        os.kill(os.getpid(), 9)
"""


def written(folder, start="", script=SCRIPT):
    folder.mkdir()
    (folder / "script.py").write_text(start + script)
    return [sys.executable, "script.py"]


@pytest.mark.long
def test_it_is_killed_and_resumes_bit_for_bit(tmp_path):
    assert len(SCRIPT.splitlines()) <= 40
    script = SCRIPT.replace('"epochs": 60', '"epochs": 60, "checkpoint.every_steps": 150')
    script = script.rpartition("print(")[0]
    whole, killed = tmp_path / "whole", tmp_path / "killed"
    subprocess.run(written(whole, KILLER, script), cwd=whole, env=ONE_DEVICE, check=True)
    command = written(killed, KILLER, script)
    done = subprocess.run(command, cwd=killed, env=ONE_DEVICE | {"KILL": "1"})
    assert done.returncode == -signal.SIGKILL and hx.load_run(killed / "runs/own").step == 150
    subprocess.run(command, cwd=killed, env=ONE_DEVICE, check=True)
    for run in ("runs/own", "runs/tuned"):
        assert_same_bits(stored_arrays(killed / run), stored_arrays(whole / run))


@pytest.mark.long
def test_on_two_hosts_only_the_writer_calls_back_and_its_word_stops_both(tmp_path):
    start = f"""
import sys
from hyperspace_jax.distributed import launch
launch.connect("{free_address()}", 2, int(sys.argv[1]))
"""
    script = SCRIPT.replace("[print]", '[print, lambda record: record["step"] >= 100]')
    script = script.replace('"epochs": 60', '"epochs": 20, "logging.plots": False')
    command = written(tmp_path / "two", start, script)
    with started([*command, "0"], [*command, "1"], cwd=tmp_path / "two", env=TWO_DEVICES) as both:
        (first, errors), (second, _) = (process.communicate(timeout=400) for process in both)
        assert [process.returncode for process in both] == [0, 0], errors
    assert "hyperspace: hosts: 2, slices: 1, devices: 4 of 4 (cpu), mesh: 4 data x 1" in errors
    run, tuned = (hx.load_run(tmp_path / "two/runs" / name) for name in ("own", "tuned"))
    assert (first.count("'step'"), second.count("'step'")) == (len(run.history), 0)
    assert run.step == 100 and min(run.results["val/accuracy"], tuned.results["val/accuracy"]) > 0.9
    model = jax.export.deserialize((tmp_path / "two/runs/own.jax").read_bytes())
    assert model.call(np.ones((3, 64), "f")).shape == (3, 128)
