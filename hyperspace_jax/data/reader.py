"""The inputs that a ready network can take."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from hyperspace_jax.data import arrays, listed, opening, texts
from hyperspace_jax.data.images import Images, ResizeCrop
from hyperspace_jax.data.texts import Tokenizer
from hyperspace_jax.errors import UserError
from hyperspace_jax.tables.column_spec import DEFAULT_COLUMNS, ColumnSpec


@dataclasses.dataclass(frozen=True)
class Reader:
    """Checks inputs for a network, brings image files to its shape, and tokenises text."""

    input_shape: tuple[int, ...] | None  # None takes 8-bit images of any size.
    resize_crop: ResizeCrop | None
    column_spec: ColumnSpec = DEFAULT_COLUMNS  # Those of the table that was trained on.
    integers: bool = False  # Whether the network takes integers as they are.
    offsets: tuple[float, ...] = ()  # Taken from the features in float64, before the network.
    tokenizer: Tokenizer | None = None

    def opened(
        self, given: Mapping[str, Any], *, skip: bool = False, source: str = "The data"
    ) -> dict[str, Any]:
        if self.tokenizer:
            texts.require_texts(given, source)
            return self.tokenizer.applied(given, source)
        if not opening.has_images(given):
            return dict(given)
        if self.resize_crop is None:
            raise UserError(
                "This run was not trained on 8-bit images, so it cannot read image files. Prepare "
                "them as its training examples were, and save them as .npz."
            )
        return opening.framed_arrays(given, self.resize_crop, self.input_shape, skip=skip)

    def frame(self, images: Images) -> Images:
        return self.opened({"x": images})["x"]

    def checked(self, inputs: Any, source: str) -> np.ndarray:
        """As `centred`, but the examples stay in the units that they were given in."""
        return self.as_given(self.centred(inputs, source))

    def as_given(self, centred: np.ndarray) -> np.ndarray:
        return centred + np.array(self.offsets) if self.offsets else centred

    def centred(self, inputs: Any, source: str) -> np.ndarray:
        """What the network takes, from arrays, a data frame, texts, or image files' paths."""
        inputs = listed.rows_of(inputs, source, self.column_spec, are_texts=bool(self.tokenizer))
        if self.tokenizer:
            return self.opened({"x_train": inputs}, source=source)["x_train"]
        if isinstance(inputs, Images) and not inputs.shape_of_row:
            inputs = self.frame(inputs)
        inputs = arrays.centred({"x_": inputs}, self.offsets)[0]["x_"]
        inputs = arrays.as_inputs(inputs, source, self.input_shape, self.integers)
        if self.input_shape is None:
            opening.require_pixels(inputs, "A pretrained backbone", source)
        return inputs
