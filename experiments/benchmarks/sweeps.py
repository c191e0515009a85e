"""A later run of a sweep over seeds and rates, beside the first."""

import itertools
import tempfile
import warnings
from functools import partial

import jax
import numpy as np
from benchmarks.timing import Benchmark, Work

import hyperspace_jax as hx
from hyperspace_jax.distributed import programs


def runs(plots: bool, is_first: bool, examples: int) -> Work:
    random, seeds = np.random.default_rng(0), itertools.count()
    labels = np.arange(examples) % 10
    data = random.normal(size=(10, 32))[labels] + random.normal(size=(examples, 32)), labels

    warnings.filterwarnings("ignore", "Prediction by distance")  # Three epochs are too few.

    def work():
        if is_first:
            programs._kept.clear()
            jax.clear_caches()
        seed = next(seeds)
        changes = {"seed": seed, "optimizer.learning_rate": 1e-3 + 1e-6 * seed, "epochs": 3}
        changes |= {"logging.plots": plots, "logging.progress": False}
        with tempfile.TemporaryDirectory() as workdir:
            return hx.train(hx.get_config("distarc:vectors", changes), workdir, data=data).step

    return work


def later_run(title: str, plots: bool) -> Benchmark:
    return Benchmark(
        title=title,
        method="Three epochs of `distarc:vectors` on 32 features, from the config to the results, "
        "each time with a new seed and rate. The first run is the same with nothing compiled yet, "
        "and imports are not counted.",
        ours=partial(runs, plots, False),
        peers={"the first run": partial(runs, plots, True)},
        unit="examples",
        sizes=(1000,),
        targets={1000: 10},
        tolerance=None,
    )


BENCHMARKS = {
    "sweep": later_run("A sweep's later run, without plots", plots=False),
    "sweep_plots": later_run("A sweep's later run, with its plots", plots=True),
}
