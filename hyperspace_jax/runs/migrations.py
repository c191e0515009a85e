"""All that only stored files need: it brings what earlier releases wrote to today's form.

Opening a run migrates its record in memory. The file changes only when the run is resumed or
evaluated again. `tests/stored` has what each release wrote.
"""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hyperspace_jax import ood
from hyperspace_jax.evaluation import detectors
from hyperspace_jax.io.outputs import CLUSTER_OUTPUTS
from hyperspace_jax.objectives.supervision import Supervision
from hyperspace_jax.registry import values

# Checkpoints keep the first names of these arrays for good.
ARRAY_NAMES = {
    "variables.encoder.deviation": "variables.encoder.std",
    "variables.encoder.intake.mean": "variables.encoder.preprocessing.mean",
    "variables.encoder.intake.deviation": "variables.encoder.preprocessing.std",
}
_RENAMED = {
    "data.unfamiliar_classes": "data.ood_classes",
    "augment.color_share": "augment.color_fraction",
    "augment.gray_share": "augment.gray_fraction",
    "head.sample_share": "head.sample_fraction",
    "clusters.tail_share": "clusters.tail_fraction",
    "pairs.rows_per_pair": "pairs.examples_per_pair",
}
# Version 1 identifies a run by the options that differ from these, apart from the incidental ones.
_DEFAULTS_1: dict[str, Any] = {
    "seed": 0, "epochs": None, "min_steps": None, "batch_size": 128, "microbatches": 1,
    "compute_dtype": "float32", "regularizers": (), "data.validation_fraction": 0.1,
    "data.split_seed": 0, "data.validation_by_class": False, "data.test_class_fraction": 0.0,
    "data.unfamiliar_classes": (), "data.standardize": "feature", "data.image_size": None,
    "data.center_crop": None, "data.skip_unreadable": False, "sampler.per_class": None,
    "augment.name": "none", "augment.crop_area": None, "augment.shift": 0, "augment.flip": False,
    "augment.color": (), "augment.color_share": 0.8, "augment.gray_share": 0.0,
    "augment.noise": 0.0, "augment.neighbor_noise": 0.0, "model.name": "mlp",
    "model.embedding_dim": 64, "model.output_scale": 1.0, "model.output_relu": False,
    "model.pretrained": None, "model.frozen": (), "model.input_size": None,
    "loss.name": "cross_entropy", "head.sample_share": 1.0, "tree.curvature": None,
    "tree.typical_norm": 0.5, "tree.max_norm": None, "tree_loss.name": "none", "pairs.count": 5000,
    "pairs.extra_unlinked": 0, "pairs.flip_fraction": 0.0, "pairs.validation_fraction": 0.1,
    "pairs.rows_per_pair": None, "clusters.count": None, "clusters.tail_share": 0.05,
    "clusters.method": "kmeans", "clusters.starts": 10, "pretrain.steps": None,
    "pretrain.layerwise_steps": 0, "pretrain.corruption": 0.2, "evaluation.probes": False,
    "evaluation.kmeans": False, "evaluation.retrieval": False, "evaluation.metric": "cosine",
    "evaluation.curvature": None, "evaluation.extra": (), "ood.detectors": (), "ood.keep": 0.95,
    "ood.near": (), "faces.verify": (), "faces.images": None, "faces.gallery": None,
    "faces.probes": None, "faces.flip": False, "faces.metric": "cosine", "optimizer.name": "adamw",
    "optimizer.learning_rate": 0.001, "optimizer.weight_decay": 0.0,
    "optimizer.decay_on": "matrices", "optimizer.head_rate_scale": 1.0,
    "optimizer.backbone_rate_scale": 1.0, "optimizer.ema": None, "optimizer.clip_norm": None,
    "optimizer.tuned_at_batch": None, "schedule.name": "cosine", "schedule.warmup_fraction": 0.0,
    "selection.metric": None, "early_stopping.patience": None, "early_stopping.min_delta": 0.0,
}  # fmt: skip
_INCIDENTAL_1 = (
    "num_devices", "head.shards", "model.rematerialize", "logging.", "checkpoint.", "data.name",
    "data.tfds_dir", "data.on_device", "data.label_column", "data.id_column", "data.ignore_columns",
    "data.empty_cells", "tree.name", "pairs.name", "data.group_by", "init_from", "ood.sets",
)  # fmt: skip
_PLOTS_1 = (
    "curves", "embeddings", "similarities", "reliability", "sphere", "tsne", "count_curve", "roc_*",
    "scores_*", "contour_*", "verification", "poincare_disk", "class_distances", "spectrum",
)  # fmt: skip


def run_record(content: Mapping[str, Any]) -> Mapping[str, Any]:
    """The content of any `run.json`, in the newest version."""
    return _run_2(content) if content["format_version"] == 1 else content


def _run_2(old: Mapping[str, Any]) -> dict[str, Any]:
    """Version 1 had only a config to build from, and knew a user's parts by their source."""
    stored = values.flatten(old["config"])
    stored.pop("checkpoint.changed_defaults", None)
    config = {_RENAMED.get(name, name): value for name, value in stored.items()}
    option = ({_RENAMED.get(n, n): value for n, value in _DEFAULTS_1.items()} | config).get
    supervision, parts = Supervision(old.get("supervision", "labels")), old.get("parts", {})
    terms = [spec.partition("(")[0].strip() for spec in config.get("regularizers", ())]
    probes = {part.partition("/")[0]: part.partition("/")[2] for part in parts}
    probes.pop("regularizer", None)
    own_terms = (term for term in terms if f"regularizer/{term}" in parts)
    probes |= {f"regularizer {number}": term for number, term in enumerate(own_terms, start=1)}
    probes |= {"loss": config["loss.name"]} if old["loss_fingerprint"] else {}
    tree_terms = {"none": [], "l2_cpcc": ["cpcc"], "hypstructure": ["cpcc", "center"]}
    by_retrieval = supervision.retrieves or old.get("validates_unseen")
    selected = "val/map@r" if by_retrieval else "val/accuracy"
    selected = "val/loss/pairs" if supervision.finds_clusters else selected
    dtype = old.get("input_dtype", "uint8" if old.get("framing") else "float32")
    return {
        **old,
        "config": values.nest(config),
        "identity": old.get("identity") or _identity_1(old, stored),
        "supervision": supervision,
        "task": _task_2(old, option),
        "model": _model_2(old, config, option, is_users="model" in probes),
        "loss": _choice_2(config, "loss", is_users="loss" in probes),
        "regularizers": [*tree_terms[config["tree_loss.name"]], *terms],
        "probes": {kind: {"name": name} for kind, name in probes.items()},
        "block_size": config["batch_size"] // config["microbatches"],
        "selection_metric": option("selection.metric") or selected,
        "data": _data_2(old, option, supervision),
        "inputs": {"dtype": dtype},
        "feature_means": old.get("feature_means", ()),
        "has_unseen_classes": old.get("has_unseen_classes", False),
        "splits_fingerprint": old.get(
            "splits_fingerprint", None if option("ood.sets") else old["data_fingerprint"]
        ),
        "pairs_fingerprint": old.get("pairs_fingerprint"),
        "extras_fingerprint": None,
        "origin": old.get("origin"),
        "evaluation": _evaluation_2(old, option),
    }


def _identity_1(old: Mapping[str, Any], stored: Mapping[str, Any]) -> str:
    changed = {
        name: value
        for name, value in stored.items()
        if not name.startswith(_INCIDENTAL_1) and (name, value) not in _DEFAULTS_1.items()
    }
    for name in ("faces.verify", "faces.images", "faces.gallery", "faces.probes"):
        if paths := changed.get(name):
            is_one = isinstance(paths, str)
            changed[name] = Path(paths).name if is_one else [Path(path).name for path in paths]
    content = [changed, old["data_fingerprint"], old["loss_fingerprint"]]
    content += filter(None, map(old.get, ("pairs_fingerprint", "parts", "origin")))
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _task_2(old: Mapping[str, Any], option: Any) -> dict[str, Any]:
    hidden = option("model.hidden")
    return {
        "embedding_dim": option("model.embedding_dim"),
        "input_shape": old["input_shape"],
        "num_clusters": old.get("num_clusters"),
        "compute_dtype": option("compute_dtype"),
        "hidden": hidden if isinstance(hidden, tuple) else (),
        "class_shards": option("head.shards", 1),
        "ball": {
            name: option(f"tree.{name}") for name in ("curvature", "typical_norm", "max_norm")
        },
    }


def _model_2(
    old: Mapping[str, Any], config: Mapping[str, Any], option: Any, *, is_users: bool
) -> dict[str, Any]:
    shared = "embedding_dim", "output_scale", "output_relu", "pretrained", "frozen", "input_size"
    return {
        "network": _choice_2(config, "model", is_users=is_users),
        **{name: option(f"model.{name}") for name in shared},
        "standardize": option("data.standardize"),
        "rematerialize": option("model.rematerialize", False),
        "on_sphere": old.get("on_sphere", False),
        "takes_integers": old.get("integers", False),
    }


def _choice_2(config: Mapping[str, Any], section: str, *, is_users: bool) -> dict[str, Any]:
    options = {
        name.removeprefix(f"{section}."): value
        for name, value in config.items()
        if name.startswith(f"{section}.") and name not in (*_DEFAULTS_1, *_INCIDENTAL_1)
    }
    return {"name": config[f"{section}.name"], "options": options, "is_users": is_users}


def _data_2(old: Mapping[str, Any], option: Any, supervision: Supervision) -> dict[str, Any]:
    by_class = "test_class_fraction", "validation_by_class"
    same = *by_class, "split_seed", "ood_classes", "group_by", "tfds_dir", "skip_unreadable"
    retrieves = option("evaluation.retrieval") or "retrieval" in option("evaluation.extra")
    reasons = retrieves, supervision.retrieves, old.get("has_unseen_classes")
    holds_out = supervision is not Supervision.GIVEN_PAIRS
    return {
        **{name: option(f"data.{name}") for name in same},
        "needs_labels": supervision.needs_labels,
        "finds_clusters": supervision.finds_clusters,
        "allows_unseen": any([*reasons, *(option(f"data.{name}") for name in by_class)]),
        "keeps_integers": old.get("integers", False),
        "validation_fraction": option("data.validation_fraction") if holds_out else None,
        "ood_sets": option("ood.sets", ()),
        "groups": old.get("groups"),
        "resize_crop": old.get("framing") and old["framing"] | {"white": 65535},
        "columns": {
            "label": option("data.label_column"),
            "id": option("data.id_column"),
            "ignored": option("data.ignore_columns", ()),
            "empty_cells": option("data.empty_cells"),
            # The first release read tables, folders and trees otherwise, and its runs still do.
            "as_released": old.get("reads_as_released", True),
            "is_legacy": True,
        },
    }


def _evaluation_2(old: Mapping[str, Any], option: Any) -> dict[str, Any]:
    extra, specs = option("evaluation.extra"), option("ood.detectors")
    switched = (n for n in ("probes", "kmeans", "retrieval") if option(f"evaluation.{n}"))
    fitted = [*specs, *(ood.names() if "all" in specs else ())]
    has_faces = option("faces.verify") or option("faces.gallery")
    return {
        "version": 1,
        "evaluators": [*(name for name in switched if name not in extra), *extra],
        "metric": option("evaluation.metric"),
        "curvature": option("evaluation.curvature"),
        "detectors": specs,
        "keep": option("ood.keep"),
        "near": option("ood.near"),
        "faces": "unknown" if has_faces else None,
        "ood_sets": {},
        "probes": {f"evaluator {name}": {"name": name} for name in old.get("evaluators", ())},
        "has_plots": option("logging.plots"),
        "files": [
            *(f"plots/{name}.png" for name in _PLOTS_1),
            "plots/explorer.npz",
            *(f"detectors/{detectors.name_of(spec)}.npz" for spec in fitted),
            "detectors/embeddings-*.npy",
            *(name for name in CLUSTER_OUTPUTS if name != "contradictions.csv"),
        ],
    }
