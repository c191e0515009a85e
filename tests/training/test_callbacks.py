import json

import jax.numpy as jnp
import pytest

import hyperspace_jax as hx
from hyperspace_jax.training import loop
from hyperspace_jax.training.callbacks import EarlyStopping
from hyperspace_jax.training.selection import Criterion
from tests.helpers import (
    assert_same_bits,
    blobs,
    on_a_small_device,
    rewound,
    run_python,
    stored_arrays,
)
from tests.own_parts import config, norms

pytestmark = pytest.mark.slow

DATA = blobs()
OFTEN = {"logging.every_steps": 10, "logging.validate_every_epochs": 1}


def test_callbacks_get_the_logs_records_and_change_nothing(tmp_path):
    seen = []
    callbacks = [lambda record: record.clear() or "done", seen.append, lambda record: 1]
    run = hx.train(config(OFTEN), tmp_path / "followed", data=DATA, callbacks=callbacks)
    assert seen == run.history and run.step == 81
    alone = hx.train(config(OFTEN), tmp_path / "alone", data=DATA)
    assert_same_bits(stored_arrays(run.workdir), stored_arrays(alone.workdir))


@pytest.mark.parametrize("capacity", [2**34, 2**10])
def test_true_ends_the_run_at_that_very_step_for_good(tmp_path, monkeypatch, capacity):
    monkeypatch.setattr(loop, "_DISPATCH_SECONDS", 1e6)
    chosen = config(OFTEN | {"checkpoint.every_steps": 10, "checkpoint.keep": 9})
    with on_a_small_device(capacity):
        whole = hx.train(chosen, tmp_path / "whole", data=DATA)
        run = hx.train(
            chosen, tmp_path / "run", data=DATA, callbacks=[lambda r: jnp.array(r["step"]) >= 30]
        )
    assert run.step == run.history[-1]["step"] == 30
    assert_same_bits(stored_arrays(run.workdir), stored_arrays(whole.workdir, 30))
    assert run.evaluate(DATA)["ece"] == pytest.approx(run.results["ece"], rel=1e-4)

    # Killed while it was evaluated, and killed before the step was saved.
    assert hx.train(chosen, rewound(run.workdir, tmp_path / "saved", 30), data=DATA).step == 30
    assert hx.train(chosen, rewound(run.workdir, tmp_path / "unsaved", 20), data=DATA).step == 81


def test_an_error_in_a_callback_keeps_its_traceback(tmp_path):
    def broken(record):
        return record["no such metric"]

    with pytest.raises(KeyError) as raised:
        hx.train(config(), tmp_path, data=DATA, callbacks=[broken])
    assert raised.traceback[-1].name == "broken"


@pytest.mark.parametrize(
    ("callbacks", "message"),
    [
        ([lambda step, record: 0], "<lambda> must be a function of one"),
        ([3], "3 must"),
        (print, "a list"),
    ],
)
def test_a_callback_of_another_form_is_refused(tmp_path, callbacks, message):
    with pytest.raises(hx.UserError, match=message):
        hx.train(config(), tmp_path / "run", data=DATA, callbacks=callbacks)
    assert not (tmp_path / "run").exists()


def test_wandb_log_works_as_it_is(tmp_path):
    printed = run_python(f"""
import json, os
os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", WANDB_SILENT="true")
os.environ.update(dict.fromkeys(("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DIR"), "{tmp_path}"))
import wandb
import hyperspace_jax as hx
from tests.helpers import blobs
from tests.own_parts import config
quiet = wandb.Settings(x_disable_stats=True, x_disable_meta=True, x_disable_machine_info=True)
with wandb.init(settings=quiet) as tracked:
    hx.train(config(), "{tmp_path}/run", data=blobs(), callbacks=[wandb.log])
    print(json.dumps(dict(tracked.summary)))
""")
    summary, history = json.loads(printed), hx.load_run(tmp_path / "run").history
    assert summary.items() >= history[-1].items() and summary["_step"] == len(history) - 1


@pytest.mark.parametrize(
    ("spec", "min_delta", "stop"), [("val/x", 0, 6), ("val/x", 1, 3), ("min:val/x", 0, 2)]
)
def test_patience_counts_validations_since_the_last_gain(spec, min_delta, stop):
    stopper = EarlyStopping(Criterion.of(spec), 2, min_delta, [{"val/x": 1}, {"loss": 0}])
    answers = [stopper.should_stop({"val/x": value}) for value in (3, 3, 3.5, 4, 2, 4)]
    assert answers.index(True) + 1 == stop


def test_early_stopping_stops_at_the_same_step_after_a_kill(tmp_path):
    chosen = {"early_stopping.patience": 3, "checkpoint.every_steps": 7, "checkpoint.keep": 99}
    run = hx.train(config(OFTEN | chosen), tmp_path / "run", data=DATA)
    accuracies = [record["val/accuracy"] for record in run.history if "val/accuracy" in record]
    assert accuracies.index(max(accuracies)) == len(accuracies) - 4 and run.step < 81
    again = hx.train(run.config, rewound(run.workdir, tmp_path / "again", run.step - 8), data=DATA)
    assert_same_bits(stored_arrays(again.workdir), stored_arrays(run.workdir))


@pytest.mark.parametrize(("metric", "best"), [("min:val/mean_norm", min), ("val/map@r", max)])
def test_any_evaluators_metric_selects_the_checkpoint(tmp_path, metric, best):
    hx.register_evaluator("norms", norms)
    chosen = {"selection.metric": metric, "checkpoint.keep_best": True, "epochs": 4}
    chosen |= {"evaluation.extra": ["norms"], "evaluation.retrieval": True}
    run, name = hx.train(config(OFTEN | chosen), tmp_path, data=DATA), metric.removeprefix("min:")
    validated = [record for record in run.history if name in record]
    assert len(validated) == 4 and validated[-1][name] == pytest.approx(run.results[name])
    assert hx.load_run(tmp_path, best=True).step == best(validated, key=lambda r: r[name])["step"]


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        ({"selection.metric": "accuracy"}, "test data steers nothing"),
        ({"selection.metric": "val/map@r"}, "does not report.*evaluation.retrieval"),
        ({"data.validation_fraction": 0}, "nothing is held out"),
        ({"early_stopping.patience": None, "selection.metric": "val/ece"}, "has no effect"),
        ({"early_stopping.patience": None, "early_stopping.min_delta": 1}, "has no effect"),
    ],
)
def test_a_selection_that_cannot_work_is_refused(tmp_path, chosen, message):
    with pytest.raises(hx.UserError, match=message):
        hx.train(config({"early_stopping.patience": 1} | chosen), tmp_path / "run", data=DATA)
    assert not (tmp_path / "run").exists()


def test_losses_and_errors_are_better_when_low_whatever_else_their_names_hold():
    low = "center_loss error error_rate radius_error ece/scaled loss/pairs delta_rel/poincare"
    high = "accuracy accuracy_by_loss map@r lossless recent_precision"
    assert {Criterion.of(f"val/{name}").sign for name in low.split()} == {-1}
    assert {Criterion.of(f"val/{name}").sign for name in high.split()} == {1}
