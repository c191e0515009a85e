"""What the papers' recipes start from. `options/table.py` explains every option."""

from collections.abc import Callable, Mapping
from typing import Any

from ml_collections import ConfigDict

from hyperspace_jax.options import recipes, table

Recipe = Callable[[], ConfigDict]


def get_config() -> ConfigDict:
    """Every shared option at its default. It is unlocked, so a part's own options can be added."""
    return recipes.editable(table.DEFAULTS)


# The papers' small recipes start from these three, so they differ only in method. Their values
# are ours, chosen on validation data.


def digits() -> ConfigDict:
    config = get_config()
    config.data.name = "digits"
    config.data.standardize = "global"
    config.epochs = 200
    config.augment.noise = 0.4
    config.model.hidden = (256, 256, 128)
    config.optimizer.learning_rate = 3e-3
    config.schedule.warmup_fraction = 0.05
    config.logging.validate_every_epochs = 10
    return config


def vectors() -> ConfigDict:
    config = get_config()
    config.model.embedding_dim = 128
    config.model.hidden = (512,)
    config.model.dropout = 0.2
    config.optimizer.learning_rate = 2e-3
    config.schedule.warmup_fraction = 0.05
    return config


def images() -> ConfigDict:
    config = get_config()
    config.model.name = "cnn"
    config.optimizer.learning_rate = 3e-3
    config.schedule.warmup_fraction = 0.05
    return config


# Parts of the full settings that two papers share.

BFLOAT16 = {"compute_dtype": "bfloat16"}  # As is usual for image networks.
_PLACES365 = "hf:dpdl-benchmark/Places365-Validation"  # TFDS would fetch 31 GB for these images.
CIFAR_OOD_SETS = ("svhn_cropped", "dtd", _PLACES365, "data/LSUN", "data/iSUN")
SUPCON = {  # Khosla et al., NeurIPS 2020, as HypStructure's code has it.
    "loss.name": "supcon",
    "epochs": 500,
    "batch_size": 512,
    "optimizer.name": "sgd",
    "optimizer.learning_rate": 0.5,
    "optimizer.weight_decay": 1e-4,
    "augment.crop_area": 0.2,
    "augment.flip": True,
    "augment.color": (0.4, 0.4, 0.4, 0.1),
    "augment.gray_fraction": 0.2,
}


def resnet(depth: int, stem: str) -> dict[str, Any]:
    """A ResNet whose pooled features are the embedding."""
    return {
        "model.name": f"resnet{depth}",
        "model.stem": stem,
        "model.projection": False,
        "model.embedding_dim": 2048 if depth == 50 else 512,
    }


def recipe(purpose: str, *, paper: Mapping[str, Any], ours: Mapping[str, Any]) -> Recipe:
    """A paper's full setting, from options by dotted name.

    `paper` holds the values that the paper or its authors' code gives, and `ours` those that
    neither does. The rest keep their defaults.
    """

    def make() -> ConfigDict:
        config = get_config()
        config.checkpoint.update(every_seconds=600.0, keep_best=True)
        for name, value in dict(**paper, **ours).items():
            section, _, field = name.rpartition(".")
            (config[section] if section else config)[field] = value
        return config

    make.__doc__ = purpose
    return make
