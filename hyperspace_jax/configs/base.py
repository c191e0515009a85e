"""Every option that all methods share, at its default.

In `model`, `loss`, `tree_loss`, `optimizer` and `schedule`, the `name` brings further options of
its own. `hyperspace list` shows them.
"""

from collections.abc import Callable, Mapping
from typing import Any

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

Recipe = Callable[[], ConfigDict]


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.seed = 0  # For weights, batch order, augmentation and dropout.
    config.epochs = placeholder(int)  # None is 10, or as many more as `min_steps` take.
    config.min_steps = placeholder(
        int
    )  # None is 800; on pairs, 2,000 or 10 passes over the examples.
    config.batch_size = 128  # Over all devices of all hosts.
    config.microbatches = 1  # A step adds up the gradients of this many equal parts of its batch.
    config.compute_dtype = "float32"  # Or "bfloat16", for the network and the loss's large product.
    config.num_devices = placeholder(int)  # None uses all.

    config.data = {
        "name": placeholder(str),  # "digits", a file, a folder of images, or a TFDS name.
        "tfds_dir": placeholder(str),  # None uses TFDS_DATA_DIR, or ~/tensorflow_datasets.
        "label_column": placeholder(str),  # Of a table. None is "label".
        "id_column": placeholder(str),  # Of a table. None is any that is named or looks so.
        "validation_fraction": 0.1,  # Held out if there is no x_val. 0 trains on x_val too.
        "split_seed": 0,  # Chooses those examples, so that `seed` does not.
        "ood_classes": (),  # Kept from training, and evaluated as an OOD set.
        "group_by": placeholder(str),  # A label tree, whose top groups replace the labels.
        "standardize": "feature",  # Each feature or channel alone; or "global", or "none".
        # For image files and streamed TFDS images. None follows pretrained weights, or the data.
        "image_size": placeholder(int),  # The side of the square that each is brought to.
        "center_crop": placeholder(
            float
        ),  # The fraction of the shorter side that the square keeps.
        "skip_unreadable": False,
        "on_device": placeholder(bool),  # Copies the data to every device. None does if it fits.
    }
    config.augment = {
        "crop_area": placeholder(float),  # The least fraction that a random resized crop covers.
        "shift": 0,  # Images move by up to this many pixels.
        "flip": False,  # Images are mirrored left to right.
        "color": (),  # The most that brightness, contrast, saturation and hue change.
        "color_fraction": 0.8,  # The fraction of images whose colours change so.
        "gray_fraction": 0.0,  # The fraction of images that lose their colour.
        "noise": 0.0,  # Gaussian noise, in units of the standardised input.
        "neighbor_noise": 0.0,  # More, in units of the distance between neighbouring examples.
    }
    config.model = {
        "name": "mlp",
        "embedding_dim": 64,
        "output_scale": 1.0,  # Multiplies the network's output.
        "output_relu": False,  # Ends the network with a ReLU, as ReAct, ASH and SCALE assume.
        "pretrained": placeholder(str),  # A name on the Hugging Face hub, or a folder of weights.
        "frozen": (),  # Layers that are not trained, such as ("conv1", "bn1", "layer[123]").
        "input_size": placeholder(int),  # The network first resizes images to this side.
        "rematerialize": False,  # Saves memory by computing each block again for its gradient.
    }
    config.loss = {"name": "cross_entropy"}
    config.head = {  # The class weights.
        "shards": 1,  # They and their optimiser state are split over this many devices.
        "sample_fraction": 1.0,  # A step sees its labels' classes, and others up to this fraction.
    }
    config.tree = {
        "name": placeholder(
            str
        ),  # A tree file, or a shipped tree. The run is evaluated against it.
        "curvature": placeholder(float),  # c. None follows the embeddings' norms, as below.
        "typical_norm": 0.5,  # Then c is such that √c |embedding| has this root mean square.
        "max_norm": placeholder(float),  # Clips the embeddings to this length for the ball.
    }
    config.tree_loss = {"name": "none"}  # Terms that are added to the loss.
    # The next three sections are for losses that learn from pairs.
    config.pairs = {
        "name": placeholder(str),  # A table of first, second and linked. None draws from labels:
        "count": 5000,  # this many pairs to train on, drawn uniformly,
        "extra_unlinked": 0,  # and this many more, each with one end in one class,
        "flip_fraction": 0.0,  # with this fraction of the uniform ones made wrong.
        "validation_fraction": 0.1,  # Held out of given pairs, or drawn on top of `count`.
        "examples_per_pair": placeholder(
            int
        ),  # For the terms on examples. None shows all in an epoch.
    }
    config.clusters = {
        "count": placeholder(int),  # K. None infers it.
        "tail_fraction": 0.05,  # ρ, the fraction of unlinked pairs that the curve for K follows.
        "method": "kmeans",  # Or "hierarchical".
    }
    config.pretrain = {
        "steps": placeholder(int),  # Of a denoising autoencoder. None is 0, or 2,000 if needed.
        "layerwise_steps": 0,  # For each layer in turn, before those.
        "corruption": 0.2,  # The fraction of inputs that is masked.
    }
    config.evaluation = {  # Further final metrics.
        "probes": False,  # k-NN and linear probes.
        "kmeans": False,  # How well k-means on the embeddings' directions finds the classes.
    }
    config.ood = {
        "detectors": (),  # Such as ("hac(k=50)", "knn"), or "all". They are fitted after training.
        "keep": 0.95,  # The fraction of in-distribution examples that their thresholds accept.
        "sets": (),  # Further OOD sets, each named as data is. Their test examples are evaluated.
    }
    config.faces = {  # Evaluated after training. A path may also start in the data's folder.
        "verify": (),  # Pair lists, pair tables or .bin files.
        "images": placeholder(str),  # The folder of a list's images. None is the list's own.
        "gallery": placeholder(str),  # For identification: a folder per person,
        "probes": placeholder(str),  # and the images to identify, likewise.
        "flip": False,  # Averages each image's embedding with its mirror image's.
        "metric": "cosine",  # Or "euclidean".
    }
    config.optimizer = {
        "name": "adamw",
        "learning_rate": 1e-3,  # The peak of the schedule.
        "weight_decay": 0.0,  # On matrices and kernels, not on biases or norm layers.
        "clip_norm": placeholder(float),  # The most that the gradient's global norm may be.
        "tuned_at_batch": placeholder(int),  # Scales the rate from this batch size to the run's.
    }
    config.schedule = {
        "name": "cosine",
        "warmup_fraction": 0.0,  # The fraction of steps over which the rate rises.
    }
    config.logging = {
        "every_steps": 100,  # A line of metrics.jsonl at least this often.
        "validate_every_epochs": 1,
        "progress": True,
        "plots": True,
        "tensorboard": False,  # Also writes the log's curves for TensorBoard.
        "profile_steps": 0,  # Traces this many steps for the profiler, from the third on.
    }
    config.checkpoint = {
        "every_seconds": 30.0,  # At the first line of metrics.jsonl after this long.
        "every_steps": placeholder(int),  # Also at multiples of this step.
        "keep": 2,  # The newest.
        "keep_best": False,  # Also saves, and keeps, the one that is best on validation examples.
        # Each as "NAME: OLD -> NEW". A folder that an earlier release started with OLD resumes so.
        "changed_defaults": (),
    }
    return config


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

BFLOAT16 = {  # As is usual for image networks. The first release had float32.
    "compute_dtype": "bfloat16",
    "checkpoint.changed_defaults": ("compute_dtype: float32 -> bfloat16",),
}
CIFAR_OOD_SETS = ("svhn_cropped", "dtd", "places365_small", "data/LSUN", "data/iSUN")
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
    neither does. The rest keep the defaults above, or their component's.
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
