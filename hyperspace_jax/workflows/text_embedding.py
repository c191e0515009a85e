"""Embeds text on the way into the workflows that take embeddings."""

import dataclasses
import hashlib
import sys
import warnings
from collections.abc import Mapping
from typing import Any, Self

from hyperspace_jax.data import arrays, sources, texts
from hyperspace_jax.errors import UserError
from hyperspace_jax.io import files
from hyperspace_jax.models.backbone import Backbone, load_backbone
from hyperspace_jax.tables.column_spec import ColumnSpec

DEFAULT = "sentence-transformers/all-MiniLM-L6-v2"


@dataclasses.dataclass(frozen=True)
class TextEncoder:
    name: str
    backbone: Backbone

    @classmethod
    def needed_by(cls, given: Mapping[str, Any], name: str | None, source: str) -> Self | None:
        """The named encoder, or else the default one, if the data holds text."""
        if not texts.has_texts(given):
            if name:
                raise UserError(
                    f"--encoder has no effect, since {source} has no text. Leave it out."
                )
            return None
        if name is None:
            print(f"Embedding the texts with {DEFAULT}. --encoder names another.", file=sys.stderr)
        name = name or DEFAULT
        whole = str(files.any_path(name)) if files.any_path(name).exists() else name
        if (backbone := load_backbone(whole))._weights.tokenizer is None:
            raise UserError(f"{name} reads no text. Give a sentence encoder, such as {DEFAULT}.")
        return cls(whole, backbone)

    @property
    def mark(self) -> tuple[str, str]:
        """Its name and a hash of its weights, which a detector stores."""
        with self.backbone._weights.path.open("rb") as file:
            return self.name, hashlib.file_digest(file, "sha256").hexdigest()

    def applied(self, given: Mapping[str, Any], source: str) -> dict[str, Any]:
        opened = self.backbone._network.reader.opened(given, source=source)
        return opened | {n: self.backbone.embed(x) for n, x in opened.items() if n.startswith("x_")}


def embedded(given: Mapping[str, Any], name: str | None, source: str) -> dict[str, Any]:
    """The arrays, with embeddings in place of any texts."""
    encoder = TextEncoder.needed_by(given, name, source)
    return encoder.applied(given, source) if encoder else dict(given)


def of_source(data: str, name: str | None, column_spec: ColumnSpec) -> dict[str, Any] | None:
    """The embeddings of a source that holds text, for a run on vectors. Otherwise None."""
    with warnings.catch_warnings(action="ignore"):  # The run reads other data again, and warns.
        given = sources.read_source(data, needs_labels=False, column_spec=column_spec)
    if not (encoder := TextEncoder.needed_by(given, name, data)):
        return None
    if "row_train" in given and ("split_train" in given or column_spec.empty_cells):
        given = {"id_train": given["row_train"]} | given  # Pairs count the table's own rows.
    given = dict(arrays.by_split(encoder.applied(given, data)))
    return {n: part for n, part in given.items() if n.startswith(("x_", "y_", "id_", "class_"))}
