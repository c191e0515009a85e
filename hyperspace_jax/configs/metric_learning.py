"""Metric learning: embeddings in which an example's neighbours are of its class, seen or not.

The first four follow the protocol of Musgrave, Belongie and Lim (ECCV 2020), and their values are
ours, chosen on validation data. `--config.loss.name` chooses any other loss.
"""

from typing import Any

from ml_collections import ConfigDict

from hyperspace_jax.configs import base


def digits() -> ConfigDict:
    """Trains on scikit-learn's digits, and retrieves other images of them."""
    config = base.digits()
    config.epochs = 20
    config.batch_size = 80
    return _with_pairs(config, per_class=8)


def vectors() -> ConfigDict:
    """Improves pretrained features by a linear map, which starts as the identity."""
    config = base.vectors()
    # A hidden layer fits the training classes better, and retrieves new ones worse.
    config.model.hidden = ()
    config.model.dropout = 0.0
    config.model.from_inputs = True
    config.optimizer.learning_rate = 1e-4
    config.data.validation_by_class = None
    config.selection.restore_best = True
    config.loss.base = 0.2  # Pretrained features have lower cosines than the paper's 0.5 expects.
    return _with_pairs(config, per_class=4)


def images() -> ConfigDict:
    """A small CNN on any --data, with the multi-similarity loss."""
    return _with_pairs(base.images(), per_class=4)


def text() -> ConfigDict:
    """Fine-tunes a sentence encoder on any --data with text, with the multi-similarity loss."""
    config = base.get_config()
    config.model.name = "bert"
    config.model.pretrained = "sentence-transformers/all-MiniLM-L6-v2"
    config.model.frozen = ("words",)  # Half of its weights, most of which no batch would reach.
    config.epochs = 1
    config.optimizer.learning_rate = 1e-4
    config.optimizer.head_rate_scale = 100.0  # Class weights start at random.
    config.schedule.warmup_fraction = 0.1
    return _with_pairs(config, per_class=4)


def mnist_triplet() -> ConfigDict:
    """pytorch-metric-learning's example: semihard triplets on MNIST, for one epoch."""
    config = base.get_config()
    config.data.update(name="named:mnist", standardize="global", validation_fraction=0.0)
    config.model.update(name="two_convs", embedding_dim=128)
    # Its margin of 0.2 between cosines is 0.4 between squared distances.
    config.loss.update(name="triplet", margin=0.4, squared=True, semihard=True)
    config.update(epochs=1, batch_size=256)
    config.optimizer.learning_rate = 0.01
    config.schedule.name = "constant"
    config.evaluation.extra = ("nearest",)
    return config


def prototypical() -> ConfigDict:
    """Prototypical networks on Omniglot (Snell et al., NeurIPS 2017), at one shot."""
    config = base.get_config()
    config.data.update(name="named:omniglot_few_shot", standardize="none", scale=1 / 255)
    config.model.update(name="conv4", embedding_dim=64)
    config.loss.update(name="prototypical", shots=1)
    config.sampler.per_class = 6  # With 5 queries each,
    config.batch_size = 360  # of 60 classes.
    config.schedule.update(
        name="exponential_decay", transition_steps=2000, decay_rate=0.5, staircase=True
    )
    config.evaluation.update(metric="euclidean", extra=("few_shot(shots=1)", "few_shot(shots=5)"))
    # Ours: about 8,000 episodes, where the authors stop once validation gains no more.
    config.epochs = 35
    config.selection.update(metric="val/few_shot/20_way_1_shot/accuracy", restore_best=True)
    return config


def _benchmark(title: str, data: dict[str, Any]) -> base.Recipe:
    """The protocol of Song et al. (CVPR 2016), with a ResNet-50 as most later papers have it."""
    return base.recipe(
        f"Retrieval of unseen classes on {title}, with a pretrained ResNet-50. Not trained by us.",
        paper={
            **data,
            "data.image_size": 224,
            "data.center_crop": 0.875,
            "augment.flip": True,
            "evaluation.retrieval": True,
        },
        ours={
            **base.BFLOAT16,
            "model.name": "resnet50",
            "model.pretrained": "timm/resnet50.a1_in1k",
            "model.frozen": ("bn1", "*.bn[123]", "*.downsample.1"),
            "model.embedding_dim": 512,
            "loss.name": "multi_similarity",
            "sampler.per_class": 4,
            "data.validation_by_class": True,
            "augment.crop_area": 0.16,
            "epochs": 60,
            "optimizer.learning_rate": 1e-4,
            "optimizer.weight_decay": 1e-4,
            "schedule.warmup_fraction": 0.05,
        },
    )


def _with_pairs(config: ConfigDict, *, per_class: int) -> ConfigDict:
    config.loss.name = "multi_similarity"
    config.sampler.per_class = per_class
    config.evaluation.retrieval = True
    return config


_HALF = {"data.test_class_fraction": 0.5}  # Of all the images, whatever their published split.
RECIPES = {
    "digits": digits,
    "vectors": vectors,
    "images": images,
    "text": text,
    "mnist_triplet": mnist_triplet,
    "prototypical": prototypical,
    "cub200": _benchmark("CUB-200", {"data.name": "data/CUB_200_2011/images", **_HALF}),
    "cars196": _benchmark(
        "Cars196", {"data.name": "hf:tanganke/stanford_cars::train+test", **_HALF}
    ),
    "online_products": _benchmark(
        "Stanford Online Products", {"data.name": "data/Stanford_Online_Products"}
    ),
}
