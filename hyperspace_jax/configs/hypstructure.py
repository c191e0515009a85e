"""HypStructure (Sinha, Zeng, Yamada and Zhao, NeurIPS 2024).

Options of the tree terms that a recipe does not set are the paper's. The values of `digits`
and `vectors` are ours, chosen on validation data, and `images` follows them.

`--config.tree_loss.name=none` gives the flat baseline, and `l2_cpcc` the Euclidean one.
"""

from ml_collections import ConfigDict

from hyperspace_jax.configs import base

_AUTHORS_UNIT = 0.7  # About what α = 1 in the authors' code weighs 1 − HypCPCC by.


def digits() -> ConfigDict:
    """scikit-learn's digits, grouped by the numerals' shapes."""
    config = base.digits()
    config.epochs = 100
    config.model.embedding_dim = 16
    config.tree.name = "digits"
    return _in_a_curved_ball(config)


def vectors() -> ConfigDict:
    """An MLP on any --data, with any --tree."""
    config = base.vectors()
    # A prototype made from few examples is noisy, so the batch should hold several of each class.
    config.batch_size = 1024
    config.loss = {"name": "normface", "scale": 10.0}
    config.optimizer.learning_rate = 4e-3
    config.evaluation.probes = True
    return _in_a_curved_ball(config)


def images() -> ConfigDict:
    """A small CNN on any --data, with any --tree."""
    config = base.images()
    config.batch_size = 512  # The paper's.
    config.loss = {"name": "normface", "scale": 10.0}
    config.evaluation.probes = True
    return _in_a_curved_ball(config)


def _in_a_curved_ball(config: ConfigDict) -> ConfigDict:
    """At the default norm the ball is nearly flat, and the terms cost accuracy."""
    config.tree.typical_norm = 1.5
    config.tree_loss.name = "hypstructure"
    config.tree_loss.cpcc_weight = 1.5
    return config


def _paper(title: str, name: str, alpha: float, paper: dict, ours: dict) -> base.Recipe:
    weight = round(_AUTHORS_UNIT * alpha, 3)
    return base.recipe(
        f"The paper's setting for {title}, and its OOD sets.",
        paper={
            **base.SUPCON,
            "data.name": name,
            "tree.name": name,
            "tree_loss.name": "hypstructure",
            "tree.curvature": 1.0,
            "tree.max_norm": 3.106,  # The ball, clipped at 0.996.
            "tree_loss.cpcc_weight": weight,
            "optimizer.decay_on": "all",
            "ood.detectors": ("ssd", "knn", "knn(k=200)"),  # The last has the authors' k.
            "evaluation.probes": True,
            **paper,
        },
        ours={
            **base.BFLOAT16,
            "schedule.warmup_fraction": 0.02,
            "logging.validate_every_epochs": 5,
            **ours,
        },
    )


_CIFAR = {"ood.sets": base.CIFAR_OOD_SETS}
_IMAGENET100 = {
    **base.resnet(34, "imagenet"),
    "model.pretrained": "timm/resnet34.tv_in1k",  # torchvision's weights.
    "model.frozen": ("conv1", "bn1", "layer[123]"),
    "epochs": 20,
    "optimizer.learning_rate": 0.01,
    "augment.crop_area": 0.4,
    "data.image_size": 224,
    "data.center_crop": 1.0,
    "ood.sets": ("data/SUN", "data/Places", "dtd", "data/iNaturalist"),
}

RECIPES = {
    "digits": digits,
    "vectors": vectors,
    "images": images,
    "cifar10": _paper(
        "CIFAR-10 with ResNet-18", "cifar10", 1.0, _CIFAR | base.resnet(18, "small"), {}
    ),
    "cifar100": _paper(
        "CIFAR-100 with ResNet-34", "cifar100", 1.0, _CIFAR | base.resnet(34, "small"), {}
    ),
    "imagenet100": _paper(
        "ImageNet100 with ResNet-34",
        "imagenet100",
        0.1,
        _IMAGENET100,
        {"data.validation_fraction": 0.04},
    ),
}
