"""The launch scripts, with shell scripts in place of Slurm's commands and of gcloud."""

import os
import subprocess

import pytest

from tests.helpers import ROOT

# One host, whose home is $PLACE/home. It runs what it is sent, apart from the installation.
GCLOUD = """
case $4 in
  describe) cat "$PLACE/state" ;;
  create) echo READY > "$PLACE/state" ;;
  delete) rm "$PLACE/state" ;;
  ssh)
    [[ $7 == *"uv pip install"* ]] && exit 0
    [[ -e $PLACE/offline ]] && rm "$PLACE/offline" && exit 255
    cd "$PLACE/home" && bash -c "${7#--command=}" ;;
esac
"""
JOB = """#!/usr/bin/env bash
echo "started with $3" >> "$PLACE/calls"
while [[ -e $PLACE/hold ]]; do sleep 0.05; done
read -r status state < "$PLACE/fates" && sed -i 1d "$PLACE/fates"
touch "$PLACE/offline"
echo "$state" > "$PLACE/state"
exit "$status"
"""
POD = {"POD": "p", "ZONE": "z", "TYPE": "t", "VERSION": "v", "PAUSE": "0.2"}


def run(script, place, commands, timeout=60, **variables):
    for name, body in commands.items():
        (place / name).write_text(
            f'#!/usr/bin/env bash\necho {name} "$@" >> "$PLACE/calls"\n{body}'
        )
        (place / name).chmod(0o700)
    variables |= {"PATH": f"{place}:{os.environ['PATH']}", "PLACE": str(place)}
    command = ["bash", ROOT / "experiments/launch" / script, "train", "--workdir", "a b"]
    status = subprocess.run(command, env=variables, cwd=place, timeout=timeout).returncode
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


def on_a_pod(place, fates, **options):
    job = place / "home/hyperspace-env/bin/hyperspace"
    if not job.exists():
        job.parent.mkdir(parents=True)
        job.write_text(JOB)
        job.chmod(0o700)
        (place / "fates").write_text("".join(f"{fate}\n" for fate in fates))
    return run("tpu_pod.sh", place, {"gcloud": GCLOUD, "git": ""}, **POD | options)


def counts(calls, *words):
    return [sum(word in call for call in calls) for word in words]


@pytest.mark.parametrize(
    ("fates", "status", "made"),
    [(["137 PREEMPTED", "143 READY", "1 PREEMPTED", "0 READY"], 0, 3), (["2 READY"], 2, 1)],
)
def test_a_pod_is_made_again_after_preemption_but_not_after_an_error(tmp_path, fates, status, made):
    found, calls = on_a_pod(tmp_path, fates)
    assert found == status
    assert counts(calls, "create p", "delete p", "started with a b") == [made, made - 1, len(fates)]
    assert counts(calls, "--constraint hyperspace_jax/constraints.txt") == [len(fates)]


def test_the_job_outlives_the_script_which_then_takes_it_up_again(tmp_path):
    (hold := tmp_path / "hold").touch()
    try:
        for _ in range(2):
            with pytest.raises(subprocess.TimeoutExpired):
                on_a_pod(tmp_path, ["0 READY"], timeout=2)
    finally:
        hold.unlink()
    assert counts((tmp_path / "calls").read_text().splitlines(), "started with") == [1]
