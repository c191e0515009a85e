"""HAC_k-OOD (Vapsi, Muñoz, Thomas, Ramani and Borrajo, arXiv 2501.10209).

As in the paper, the detectors read the last ReLU features of a network trained by cross-entropy.
The values of `digits`, `vectors` and `images` are ours. For CIFAR, we know the paper's data,
networks and losses, and take the rest from common practice.
"""

from ml_collections import ConfigDict

from hyperspace_jax.configs import base


def digits() -> ConfigDict:
    """scikit-learn's digits 0 to 7, with 8 and 9 as the OOD examples."""
    config = _with_detectors(base.digits())
    config.data.ood_classes = ("8", "9")
    config.epochs = 50
    config.ood.detectors = ("hac", "knn", "mahalanobis", "energy")
    return config


def vectors() -> ConfigDict:
    """An MLP on any --data, then every detector on each x_ood_NAME."""
    return _with_detectors(base.vectors())


def images() -> ConfigDict:
    """A small CNN on any --data, then every detector on each x_ood_NAME."""
    return _with_detectors(base.images())


def _with_detectors(config: ConfigDict) -> ConfigDict:
    config.model.output_relu = True
    config.ood.detectors = ("all",)
    return config


_CROSS_ENTROPY = {
    "loss.name": "cross_entropy",
    "epochs": 200,
    "batch_size": 128,
    "optimizer.name": "sgd",
    "optimizer.learning_rate": 0.1,
    "optimizer.weight_decay": 5e-4,
    "augment.shift": 4,
    "augment.flip": True,
}


def _paper(classes: int, depth: int, title: str, training: dict) -> base.Recipe:
    schedule = {name: value for name, value in training.items() if name != "loss.name"}
    return base.recipe(
        f"The paper's CIFAR-{classes} with ResNet-{depth} and {title}, then every detector.",
        paper={
            "data.name": f"cifar{classes}",
            "loss.name": training["loss.name"],
            **base.resnet(depth, "small"),
        },
        ours={
            **base.BFLOAT16,
            **schedule,
            "schedule.warmup_fraction": 0.02,
            "logging.validate_every_epochs": 5,
            "ood.detectors": ("all",),
            "ood.sets": base.CIFAR_OOD_SETS,
        },
    )


RECIPES = {"digits": digits, "vectors": vectors, "images": images} | {
    f"cifar{classes}_resnet{depth}{suffix}": _paper(classes, depth, title, training)
    for classes in (10, 100)
    for depth in (18, 34, 50)
    for suffix, title, training in (
        ("", "cross-entropy", _CROSS_ENTROPY),
        ("_supcon", "SupCon", base.SUPCON),
    )
}
