"""DistArc (Chiranjeev et al., "HyperSpaceX", ECCV 2024).

Loss options that a recipe does not set are the paper's. The values of `digits`, `vectors`,
`images` and `plane` are ours, chosen on validation data. `--config.loss.name` gives each baseline's
row.

The authors always fine-tune a pretrained network, as the `_resnet50` and `_vit` recipes do. Their
iResNet-50's ImageNet weights have no public source, so timm's ResNet-50 stands in for it. Their
ViT-B is CLIP's ViT-B/32, and ours is ImageNet's ViT-B/16.
"""

from ml_collections import ConfigDict

from hyperspace_jax.configs import base


def digits() -> ConfigDict:
    """scikit-learn's digits in 2-D, where the paper's ten spheres can be seen."""
    config = base.digits()
    config.epochs = 400
    config.model.embedding_dim = 2
    config.model.output_scale = 10.0  # Brings the outer spheres within reach.
    # At the paper's 1, the cos φ term holds each class visibly inside its sphere.
    config.loss = {"name": "distarc", "resultant_weight": 0.1}
    config.optimizer.learning_rate = 0.01
    return config


def vectors() -> ConfigDict:
    """An MLP on any --data, with ten close spheres."""
    config = base.vectors()
    config.loss = _close_spheres(gap=0.5) | {"resultant_weight": 0.1}
    return config


def images() -> ConfigDict:
    """A small CNN on any --data, with ten close spheres."""
    config = base.images()
    config.loss = _close_spheres(gap=1.0)
    return config


def plane() -> ConfigDict:
    """An MLP on any --data, to two dimensions, with a learnt radius for each class."""
    config = base.vectors()
    config.batch_size = 256
    config.model.update(embedding_dim=2, output_scale=2.5, hidden=(256, 128), dropout=0.0)
    # On fixed spheres, classes that are easily confused cannot become neighbours.
    config.loss = {
        "name": "distarc",
        "radii": (30.0,),
        "radius_per_class": True,
        "resultant_weight": 0.1,
    }
    config.optimizer.update(learning_rate=8e-3, head_rate_scale=10.0)
    return config


def _close_spheres(gap: float) -> dict[str, object]:
    # The paper's form is close to a regression on the proxies. With its radii of 10 to 100, a
    # small network sends each unsure example to an inner sphere, which costs several points.
    radii = tuple(10 + gap * sphere for sphere in range(10))
    return {"name": "distarc", "radii": radii, "distance_weight": 0.05}


_PAPER = {
    "loss.name": "distarc",
    "optimizer.name": "sgd",
    "optimizer.weight_decay": 5e-4,
}
_RESNET = (
    {"model.input_size": 112, "optimizer.learning_rate": 1e-3, "schedule.name": "constant"},
    {
        "model.name": "resnet50",
        "model.pretrained": "timm/resnet50.a1_in1k",
        "model.frozen": ("conv1", "bn1", "layer1"),
        "optimizer.clip_norm": 5.0,
    },
)
_VIT = (
    {"model.name": "vit", "optimizer.learning_rate": 1e-3, "schedule.name": "constant"},
    {
        "model.pretrained": "google/vit-base-patch16-224",
        "model.frozen": ("patches", "cls_token", "position_embeddings", "blocks.[0-6]"),
        "model.input_size": 224,
        "optimizer.clip_norm": 5.0,
    },
)
_SMALL = {"augment.shift": 4, "augment.flip": True}
_PHOTOS = {
    "data.image_size": 224,
    "data.center_crop": 0.875,
    "augment.crop_area": 0.25,
    "augment.flip": True,
}
# The name in the paper, the source, and our augmentation.
_OBJECTS: dict[str, tuple[str, str, dict]] = {
    "mnist": ("MNIST", "mnist", {}),
    "fashion_mnist": ("Fashion-MNIST", "fashion_mnist", {"augment.flip": True}),
    "cifar10": ("CIFAR-10", "cifar10", _SMALL),
    "cifar100": ("CIFAR-100", "cifar100", _SMALL),
    "cub200": ("CUB-200", "caltech_birds2011", _PHOTOS),
    "tiny_imagenet": ("TinyImageNet", "data/tiny-imagenet-200", _SMALL),
    "imagenet": ("ImageNet", "imagenet2012", _PHOTOS | {"data.validation_fraction": 0.01}),
}
_VERIFY = {"faces.verify": ("lfw.bin", "cfp_fp.bin", "agedb_30.bin", "calfw.bin", "cplfw.bin")}
_IDENTIFY = {"faces.gallery": "data/d_lord/gallery", "faces.probes": "data/d_lord/probe"}


def _objects(name: str, network: str, model: tuple[dict, dict]) -> base.Recipe:
    title, source, augmentation = _OBJECTS[name]
    schedule = {"epochs": 150, "batch_size": 64, "model.embedding_dim": 1024}
    return base.recipe(
        f"The paper's setting for {title}, with {network}.",
        paper={"data.name": source, **_PAPER, **schedule, **model[0]},
        ours={**base.BFLOAT16, **model[1], **augmentation},
    )


def _faces(title: str, paper: dict, ours: dict) -> base.Recipe:
    network = {"model.name": "iresnet50", "model.embedding_dim": 512, "model.projection": False}
    return base.recipe(
        f"The paper's setting for {title}, with iResNet-50.",
        paper={**_PAPER, **network, "data.image_size": 112, "augment.flip": True, **paper},
        ours={
            **base.BFLOAT16,
            "model.fixed_feature_scale": True,  # As in InsightFace.
            "data.validation_fraction": 0.002,
            "model.output_scale": 2.5,  # The last batch norm gives lengths near √512.
            "optimizer.learning_rate": 0.1,
            "optimizer.clip_norm": 5.0,
            "schedule.warmup_fraction": 0.02,
            "faces.flip": True,
            **ours,
        },
    )


RECIPES = {
    "digits": digits,
    "vectors": vectors,
    "images": images,
    "plane": plane,
    **{f"{name}_resnet50": _objects(name, "a pretrained ResNet-50", _RESNET) for name in _OBJECTS},
    **{f"{name}_vit": _objects(name, "ViT-B", _VIT) for name in _OBJECTS},
    "casia_webface": _faces(
        "CASIA-WebFace",
        {"data.name": "data/faces_webface_112x112", "epochs": 150, "batch_size": 128, **_VERIFY},
        {},
    ),
    "ms1mv2": _faces(
        "MS1Mv2", {"data.name": "data/faces_emore", **_VERIFY}, {"epochs": 20, "batch_size": 512}
    ),
    "d_lord": _faces(
        "D-LORD", {"data.name": "data/d_lord/train", **_IDENTIFY}, {"epochs": 20, "batch_size": 512}
    ),
}
