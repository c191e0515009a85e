"""The launch scripts, with shell scripts in place of Slurm's commands and of gcloud."""

import os
import subprocess

import pytest

from tests.helpers import ROOT

GCLOUD = """
case $4 in
  describe) cat "$PLACE/state" ;;
  create) echo READY > "$PLACE/state" ;;
  delete) rm "$PLACE/state" ;;
  ssh)
    [[ $7 == *--distributed* ]] || exit 0
    read -r status state < "$PLACE/fates" && sed -i 1d "$PLACE/fates"
    echo "$state" > "$PLACE/state"
    exit "$status" ;;
esac
"""


def run(script, place, commands, **variables):
    for name, body in commands.items():
        (place / name).write_text(
            f'#!/usr/bin/env bash\necho {name} "$@" >> "$PLACE/calls"\n{body}'
        )
        (place / name).chmod(0o700)
    variables |= {"PATH": f"{place}:{os.environ['PATH']}", "PLACE": str(place)}
    command = ["bash", ROOT / "experiments/launch" / script, "train", "--workdir", "a b"]
    status = subprocess.run(command, env=variables, cwd=place, timeout=60).returncode
    return status, (place / "calls").read_text().splitlines()


@pytest.mark.parametrize(
    ("srun", "status", "is_requeued"),
    [
        ("exit 0", 0, False),
        ("exit 2", 2, False),
        ("exit 143", 143, True),
        ("kill $PPID; exit 143", 143, False),
    ],
)
def test_slurm_requeues_at_the_time_limit_but_not_when_cancelled(
    tmp_path, srun, status, is_requeued
):
    job = {"SLURM_JOB_ID": "7", "SLURM_CPUS_PER_TASK": "8"}
    started = "srun --cpus-per-task=8 hyperspace train --workdir a b --distributed"
    expected = [started] + ["scontrol requeue 7"] * is_requeued
    assert run("slurm.sbatch", tmp_path, {"srun": srun, "scontrol": ""}, **job) == (
        status,
        expected,
    )


@pytest.mark.parametrize(
    ("fates", "status", "made"),
    [(["255 PREEMPTED", "143 READY", "1 PREEMPTED", "0 READY"], 0, 3), (["2 READY"], 2, 1)],
)
def test_a_pod_is_made_again_after_preemption_but_not_after_an_error(tmp_path, fates, status, made):
    (tmp_path / "fates").write_text("".join(f"{fate}\n" for fate in fates))
    pod = {"POD": "p", "ZONE": "z", "TYPE": "t", "VERSION": "v", "PAUSE": "0"}
    found, calls = run("tpu_pod.sh", tmp_path, {"gcloud": GCLOUD, "git": ""}, **pod)
    counts = [
        sum(word in call for call in calls) for word in ("create p", "delete p", r"a\ b --dis")
    ]
    assert (found, counts) == (status, [made, made - 1, len(fates)])
