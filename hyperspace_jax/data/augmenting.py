"""A run's augmentation, checked against its data."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from hyperspace_jax.clustering.assignment import sample
from hyperspace_jax.data.augment import AUGMENTATIONS, augment
from hyperspace_jax.data.dataset import Dataset
from hyperspace_jax.data.images import Images
from hyperspace_jax.data.opening import require_pixels
from hyperspace_jax.errors import UserError, require
from hyperspace_jax.geometry import neighbors
from hyperspace_jax.registry import Choice, described, values
from hyperspace_jax.registry.limits import Fraction, Limit, NotNegative, UpToOne, Whole

Augmenter = Callable[[jax.Array, jax.Array], jax.Array]  # (key, inputs) -> inputs
Jitter = Annotated[
    tuple[float, ...],
    Limit(
        lambda most: len(most) in (0, 4) and all(0 <= m <= 1 for m in most) and most[3:] <= (0.5,),
        "four fractions from 0 to 1, such as [0.4,0.4,0.4,0.1], the last at most 0.5",
    ),
]
_SPACING_SAMPLE = 2048
_FOR_IMAGES = ("crop_area", "shift", "flip", "color", "gray_fraction")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Augmentation:
    """The built-in changes, then a user's own, and last the mixing of examples."""

    crop_area: UpToOne | None = None
    shift: Whole = 0
    flip: bool = False
    color: Jitter = ()
    color_fraction: UpToOne = 0.8
    gray_fraction: Fraction = 0.0
    noise: NotNegative = 0.0
    neighbor_noise: NotNegative = 0.0
    own: Choice = AUGMENTATIONS.choose("none")  # noqa: RUF009 (it is frozen)
    mixup: NotNegative = 0.0
    cutmix: NotNegative = 0.0

    @classmethod
    def of(cls, given: Any) -> Self:
        """Takes None, a function of (key, inputs), its registered name, or a dict of fields."""
        if given is None or isinstance(given, cls):
            return given or cls()
        fields = dict(given) if isinstance(given, Mapping) else {"own": given}
        fields |= {"own": AUGMENTATIONS.take(fields["own"])} if "own" in fields else {}
        return cls(**values.checked_keywords(cls, fields, "augment"))

    def check(self, dataset: Dataset) -> None:
        input_shape = dataset.input_shape
        changes = (*_FOR_IMAGES, "noise", "neighbor_noise", "mixup", "cutmix")
        for name in (name for name in changes if dataset.spec.tokenizer and getattr(self, name)):
            raise UserError(f"augment.{name} is not for text. Turn it off.")
        for name in (*_FOR_IMAGES, "cutmix"):
            if getattr(self, name) and len(input_shape) == 1:
                raise UserError(
                    f"augment.{name} is for images, but each example is a vector of "
                    f"{input_shape[0]} values. Turn it off, or reshape the data to (examples, "
                    "height, width, channels)."
                )
        blending = ("noise", "neighbor_noise", "crop_area", "mixup", "cutmix")
        for name in (name for name in blending if dataset.integers and getattr(self, name)):
            raise UserError(
                f"The inputs are integers, which your model gets as they are. Turn off "
                f"augment.{name}, or give the inputs as real numbers."
            )
        if self.color or self.gray_fraction:
            require_pixels(dataset.train.inputs, "Changing colours", "The data")
        side = min(input_shape[:2])
        wanted = f"below the images' side of {side} pixels"
        require(self.shift < side, "augment.shift", self.shift, wanted)

    def augmenter(self, inputs: np.ndarray, unit: np.ndarray, *, integers: bool) -> Augmenter:
        """The function that augments a batch, apart from mixing. Noise is measured in `unit`."""
        noise = self.noise
        if self.neighbor_noise:
            noise = math.hypot(noise, self.neighbor_noise * spacing(inputs, unit))
        chosen = {name: getattr(self, name) for name in (*_FOR_IMAGES, "color_fraction")}
        if crops_on_host(inputs):
            chosen["crop_area"] = None

        def augmented(key: jax.Array, batch: jax.Array) -> jax.Array:
            ours = augment(key, batch, noise=noise, unit=unit, **chosen)
            return self.apply_own(jax.random.fold_in(key, 4), ours, integers=integers)

        return augmented

    def apply_own(self, key: jax.Array, inputs: jax.Array, *, integers: bool) -> jax.Array:
        result, kind = self.own(key, inputs), jnp.integer if integers else jnp.number
        if getattr(result, "shape", None) != inputs.shape or not jnp.issubdtype(result.dtype, kind):
            raise UserError(
                f'The augmentation "{self.own.name}" returned {described(result)}. Return an array '
                f"like its inputs, which are {described(inputs)}."
            )
        return result


def crops_on_host(inputs: np.ndarray) -> bool:
    return isinstance(inputs, Images)


def spacing(inputs: np.ndarray, unit: np.ndarray) -> float:
    """The median distance to the nearest neighbour, over the root of the number of features.

    A sample of fixed size keeps it from shrinking as a data set grows.
    """
    few = np.asarray(inputs[sample(len(inputs), _SPACING_SAMPLE, seed=0)]) / unit
    distinct = np.unique(few.reshape(len(few), -1), axis=0)
    if len(distinct) < 2:
        return 0.0
    distance = np.median(neighbors.nearest(distinct, k=1).distances)
    return float(f"{distance / math.sqrt(distinct.shape[1]):.3g}")  # The same on any device.
