"""Buckets through their real clients. NFS and mounted buckets act as their manuals say."""

import contextlib
import errno
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hyperspace_jax as hx
from hyperspace_jax.cli.main import main
from hyperspace_jax.data import cache
from hyperspace_jax.distributed import hosts
from hyperspace_jax.io import files
from hyperspace_jax.runs import checkpoints, folder
from hyperspace_jax.runs.folder import RunFolder
from hyperspace_jax.runs.request import Request
from tests.formats import class_folders, face_records
from tests.helpers import (
    assert_same_bits,
    blobs,
    labelled_dataset,
    rewound,
    stored_arrays,
    tiny_config,
)
from tests.io.bucket import installed

pytestmark = pytest.mark.slow

OFTEN = tiny_config({"checkpoint.every_steps": 20, "checkpoint.keep": 9})


@pytest.fixture
def bucket(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return installed(monkeypatch)


def test_a_run_folder_in_a_bucket_is_written_opened_and_refused_to_another_run(bucket):
    config = tiny_config({"ood.detectors": "energy", "ood.keep": 0.5})
    hx.train(config, "gs://bucket/run", data=blobs())
    names = {"run.json", "metrics.jsonl", "results.json", "trained_on.npz", "detectors/energy.npz"}
    assert {name for name in bucket.objects if "/checkpoints" not in name} == {
        f"bucket/run/{name}" for name in names
    }
    run = hx.load_run("gs://bucket/run")
    assert run.history[-1]["step"] == run.step and list(run.detectors) == ["energy"]
    assert np.mean(run.predict(blobs()["x_test"]) == blobs()["y_test"]) == run.results["accuracy"]
    with pytest.raises(hx.UserError, match="holds another run"):
        hx.train(tiny_config({"seed": 1}), "gs://bucket/run", data=blobs())


@pytest.mark.long
def test_every_command_reads_and_writes_in_a_bucket(bucket, tmp_path, capsys):
    np.savez(tmp_path / "blobs.npz", **blobs(), x_ood_far=blobs(seed=1)["x_test"])
    np.save(tmp_path / "new.npy", blobs()["x_test"])
    (tmp_path / "tree.txt").write_text("a/0\na/1\nb/2\n")
    (tmp_path / "pairs.csv").write_text(
        "first,second,linked\n"
        + "".join(f"{a},{b},{int(a % 3 == b % 3)}\n" for a in range(12) for b in range(a))
    )
    (tmp_path / "sweep.toml").write_text("grid.loss.margin = [0.1]")
    (tmp_path / "config.py").write_text("from tests.helpers import tiny_config as get_config")
    bucket.upload(tmp_path, "in")
    commands = [
        "train --config @in/config.py --data @in/blobs.npz --tree @in/tree.txt --workdir @runs/a",
        "sweep @in/sweep.toml --config @in/config.py --data @in/blobs.npz --workdir @runs/sweep",
        "train --config @in/config.py --config.init_from=@runs/a --data @in/blobs.npz --workdir @b",
        "cluster @in/blobs.npz --pairs @in/pairs.csv --clusters 3 --config.epochs=1 "
        "--config.logging.plots=false --out @clusters",
        "evaluate @runs/a",
        "embed @runs/a @in/blobs.npz --out @out/embedded.npz",
        "evaluate @out/embedded.npz --out @evaluated",
        "predict @runs/a @in/new.npy --out @out/predicted.csv",
        "export @runs/a --out @out/model.jax",
        "ood @runs/a --detector energy --keep 0.5 --out @ood",
        "flag @ood/detectors/energy.npz @in/new.npy --run @runs/a --out @out/flags.csv",
        "report @runs",
        "list @runs",
    ]
    for command in commands:
        assert main(command.replace("@", "gs://bucket/").split()) == 0, capsys.readouterr().err
    assert "sweep/loss.margin=0.1/seed=0  distarc  finished" in capsys.readouterr().out
    assert b"sweep/loss.margin=0.1/seed=0" in bucket.objects["bucket/runs/report.html"]
    assert b'alt="similarities"' in bucket.objects["bucket/evaluated/report.html"]
    for name in ("predicted", "flags"):
        assert bucket.objects[f"bucket/out/{name}.csv"].count(b"\n") == 40
    assert (
        main(["predict", "gs://bucket/runs/a", "gs://bucket/no.csv", "--out=gs://bucket/x.csv"])
        == 2
    )
    assert "Cannot read gs://bucket/no.csv" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx", "a.parquet", "photos", "records"])
def test_data_in_a_bucket_is_the_data_on_the_disk(bucket, tmp_path, name):
    path, frame = tmp_path / name, pd.DataFrame(blobs()["x_train"]).add_prefix("x")
    frame["label"] = np.array(["é", "b", "c"])[blobs()["y_train"]]
    writers = {
        "a.csv": lambda: frame.to_csv(path, index=False, encoding="utf-16"),
        "a.xlsx": lambda: frame.to_excel(path, index=False),
        "a.parquet": lambda: frame.to_parquet(path),
        "photos": lambda: class_folders(path),
        "records": lambda: face_records(path),
    }
    writers[name]()
    here, there = (labelled_dataset({}, source) for source in (path, bucket.upload(path, name)))
    assert here.fingerprint() == there.fingerprint()


def test_a_bucket_runs_log_outlives_its_divergence(bucket):
    class Late(hx.Objective):
        def __init__(self, task, rngs):
            pass

        def loss(self, batch):
            return 1 / (batch.step < 25)

        def scores(self, embeddings):
            return embeddings[:, :3]

    hx.register_loss("late", Late)
    with pytest.raises(hx.DivergenceError, match="at step 26"):
        hx.train(
            tiny_config({"loss.name": "late", "logging.every_steps": 10}),
            "gs://bucket/run",
            data=blobs(),
        )
    assert [record["step"] for record in hx.load_run("gs://bucket/run").history] == [10, 20]


def test_what_another_host_wrote_is_seen_though_the_listing_is_cached(bucket, monkeypatch):
    hx.train(tiny_config({"epochs": 1}), "gs://bucket/run", data=blobs())
    results = bucket.objects.pop("bucket/run/results.json")
    assert hx.load_run("gs://bucket/run").results == {}
    bucket.objects["bucket/run/results.json"] = results
    assert hx.load_run("gs://bucket/run").results


def test_a_run_resumes_through_a_bucket_that_is_often_unavailable(bucket, tmp_path):
    whole, refused = hx.train(OFTEN, tmp_path / "whole", data=blobs()), set()
    place = bucket.upload(rewound(whole.workdir, tmp_path / "cut", 20), "run")

    def once_for_each_kind(method, name):
        kind = method, Path(name).name if name.endswith((".json", ".ocdbt")) else ""
        return None if kind in refused else refused.add(kind) or 503

    bucket.fault = once_for_each_kind
    hx.train(OFTEN, place, data=blobs())
    assert {("POST", "manifest.ocdbt"), ("GET", "run.json")} <= refused
    np.testing.assert_array_equal(
        *(r.embed(blobs()["x_test"]) for r in (whole, hx.load_run(place)))
    )


@pytest.mark.parametrize("methods", [("GET", "POST"), ("POST",)])
def test_a_bucket_that_forbids_access_is_named_before_training(bucket, methods, capsys):
    bucket.fault = lambda method, name: 403 * (method in methods)
    assert main(["train", "--config", "distarc:digits", "--workdir", "gs://bucket/run"]) == 2
    error = capsys.readouterr().err
    assert "gs://bucket/run" in error and "permission" in error and not bucket.objects


def test_the_processes_of_a_host_fetch_a_file_once(bucket):
    bucket.objects["bucket/train.rec"] = b"faces"
    with ThreadPoolExecutor(4) as pool:
        copies = pool.map(cache.local_copy, [files.any_path("gs://bucket/train.rec")] * 4)
    assert [copy.read_bytes() for copy in copies] == [b"faces"] * 4
    assert bucket.downloads == ["train.rec"]


class AbsenceCache:
    """As NFS, it denies a file that it once found absent until the file's folder is opened."""

    def __init__(self, monkeypatch):
        self.absent, stat, scandir = set(), Path.stat, os.scandir

        def cached_stat(path, **options):
            if not self.absent & {path, *path.parents}:
                with contextlib.suppress(FileNotFoundError):
                    return stat(path, **options)
            self.absent.add(
                next(
                    p
                    for p in [*reversed(path.parents), path]
                    if p in self.absent or not os.path.lexists(p)
                )
            )
            raise FileNotFoundError(errno.ENOENT, "No such file", path)

        def opening(path="."):
            self.absent = {known for known in self.absent if str(known.parent) != str(path)}
            return scandir(path)

        monkeypatch.setattr(Path, "stat", cached_stat)
        monkeypatch.setattr(os, "scandir", opening)


def test_a_host_on_nfs_sees_the_folder_that_the_writer_has_just_made(
    finished_run, tmp_path, monkeypatch
):
    theirs, manifest = RunFolder(tmp_path / "runs/new"), finished_run._manifest
    request = Request(manifest, {})
    monkeypatch.setattr(folder, "_CACHE_SECONDS", 0.1)
    monkeypatch.setattr(hosts, "is_writer", lambda: False)
    with pytest.raises(hx.UserError, match="does not see the first host's files"):
        theirs.claimed(request).__enter__()

    shutil.copytree(finished_run.workdir, tmp_path / "made/new")
    AbsenceCache(monkeypatch)
    monkeypatch.setattr(hosts, "wait", lambda name: (tmp_path / "made").rename(tmp_path / "runs"))
    theirs.check_available(request)
    with theirs.claimed(request):
        assert theirs.manifest() == manifest


def test_a_checkpoint_that_a_bucket_never_finished_is_passed_over_and_cleared(tmp_path):
    run = hx.train(OFTEN, tmp_path / "run", data=blobs())
    copied = rewound(run.workdir, tmp_path / "copied", 60)
    for mark in (copied / "checkpoints/60").rglob("commit_success.txt"):
        mark.unlink()
    shutil.rmtree(copied / "checkpoints/60/default/ocdbt.process_0")
    (copied / "checkpoints/80.orbax-checkpoint-tmp").mkdir()
    (copied / "checkpoints/notes").mkdir()
    assert hx.load_run(copied).step == 40
    hx.train(OFTEN, copied, data=blobs())
    assert_same_bits(stored_arrays(copied, 60), stored_arrays(run.workdir, 60))
    left = {path.name for path in (copied / "checkpoints").iterdir()}
    assert left == {"notes", "0", "20", "40", "60", "80", "81"}


def without_renaming(monkeypatch, is_refused):
    def guarded(rename):
        def call(source, target, **options):
            if is_refused(Path(source)):
                raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
            return rename(source, target, **options)

        return call

    for name in ("rename", "replace"):
        monkeypatch.setattr(os, name, guarded(getattr(os, name)))


def test_a_run_renames_no_folder_which_gcsfuse_could_not(tmp_path, monkeypatch):
    without_renaming(monkeypatch, Path.is_dir)
    run = hx.train(tiny_config({"checkpoint.every_steps": 20}), tmp_path, data=blobs())
    assert (
        checkpoints.steps_in(tmp_path / "checkpoints") == [80, 81] and run.results["accuracy"] == 1
    )


def test_a_mount_that_renames_no_file_is_refused_before_the_data_is_read(tmp_path, monkeypatch):
    without_renaming(monkeypatch, lambda path: tmp_path in path.parents)
    with pytest.raises(
        hx.UserError, match=r"cannot be written, replaced.*Choose a disk or a gs://"
    ):
        hx.train(tiny_config(), tmp_path / "runs/a", data="missing.npz")
    assert not list(tmp_path.iterdir())
