"""Virtual Softmax (Chen, Deng and Shen, NeurIPS 2018).

The loss has no options. It already acts as a decay on weights and features, so these recipes use
little or no weight decay. `--config.loss.name=cross_entropy` gives the paper's baseline.

We know the paper's data sets and that its networks are VGG-like, but not their sizes or schedules.
Those are ours, and have not been tuned.
"""

from ml_collections import ConfigDict

from hyperspace_jax.configs import base


def digits() -> ConfigDict:
    """scikit-learn's digits in 2-D, like the paper's plot of MNIST."""
    config = base.digits()
    config.model.embedding_dim = 2
    config.loss.name = "virtual_softmax"
    return config


def vectors() -> ConfigDict:
    """An MLP on any --data."""
    config = base.vectors()
    config.loss.name = "virtual_softmax"
    return config


def images() -> ConfigDict:
    """A small CNN on any --data."""
    config = base.images()
    config.loss.name = "virtual_softmax"
    return config


def _paper(
    title: str, data: dict, channels: tuple[int, ...], dim: int, epochs: int, ours: dict
) -> base.Recipe:
    return base.recipe(
        f"The paper's data and loss for {title}, with a VGG-like CNN.",
        paper={"loss.name": "virtual_softmax", "model.name": "vgg", **data},
        ours={
            **base.BFLOAT16,
            "model.channels": channels,
            "model.embedding_dim": dim,
            "epochs": epochs,
            "batch_size": 256,
            "optimizer.name": "sgd",
            "optimizer.learning_rate": 0.1,
            "optimizer.weight_decay": 1e-4,
            "optimizer.clip_norm": 5.0,
            "schedule.name": "stepwise",
            "schedule.milestones": (0.6, 0.9),
            "schedule.warmup_fraction": 0.02,
            **ours,
        },
    )


_NARROW, _WIDE = (64, 96, 128), (96, 192, 384)
_AUGMENTED = {"augment.shift": 4, "augment.flip": True}
_FEW_HELD_OUT = {"data.validation_fraction": 0.01, "augment.flip": True}

RECIPES = {
    "digits": digits,
    "vectors": vectors,
    "images": images,
    "mnist": _paper("MNIST", {"data.name": "mnist"}, (32, 32, 32), 64, 80, {}),
    "svhn": _paper("SVHN", {"data.name": "svhn_cropped"}, _NARROW, 64, 80, {}),
    "cifar10": _paper("CIFAR-10", {"data.name": "cifar10"}, _NARROW, 256, 120, {}),
    "cifar100": _paper("CIFAR-100", {"data.name": "cifar100"}, _WIDE, 512, 120, {}),
    "cifar100_augmented": _paper(
        "augmented CIFAR-100", {"data.name": "cifar100"}, _WIDE, 512, 120, _AUGMENTED
    ),
    "cifar100_resnet18": base.recipe(
        "ResNet-18 on CIFAR-100, with which Self-KD-Lib reports 78.54% against softmax's 76.24%.",
        paper={"loss.name": "virtual_softmax", "data.name": "cifar100"},
        ours={
            **base.resnet(18, "small"),
            **_AUGMENTED,
            **base.BFLOAT16,
            "epochs": 200,
            "batch_size": 128,
            "optimizer.name": "sgd",
            "optimizer.learning_rate": 0.1,
            "optimizer.weight_decay": 5e-4,
            "optimizer.decay_on": "all",
            "schedule.name": "stepwise",
            "schedule.milestones": (95 / 195, 145 / 195),  # Epochs 100 and 150.
            "schedule.warmup_fraction": 0.025,
            "logging.validate_every_epochs": 5,
        },
    ),
    "imagenet32": _paper(
        "ImageNet32", {"data.name": "imagenet_resized/32x32"}, _WIDE, 512, 40, _FEW_HELD_OUT
    ),
    # For SLLFW, run `hyperspace verify` with its list and your aligned LFW images.
    "faces": _paper(
        "LFW",
        {"faces.verify": ("lfw.bin",)},
        (64, 128, 256, 512),
        512,
        30,
        {"data.name": "data/faces_webface_112x112", "faces.flip": True, **_FEW_HELD_OUT},
    ),
}
