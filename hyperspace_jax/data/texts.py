"""Texts, and the tokenizer that turns them into what a network takes."""

import dataclasses
import functools
import hashlib
import json
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hyperspace_jax.errors import UserError, extra
from hyperspace_jax.io import files

PAD = -1  # Follows a text's last token. No vocabulary has it, so the ids need no mask beside them.
FILE = "tokenizer.json"
_AT_ONCE = 4096


@dataclasses.dataclass(frozen=True, eq=False)
class Texts:
    """Stands in for an int32 array. Indexing chooses texts, and `numpy.asarray` gives tokens."""

    strings: np.ndarray  # Of Python objects, so that one long text does not widen the others.
    tokens: np.ndarray | None = None  # [examples, longest]

    dtype = np.dtype(np.int32)

    @classmethod
    def of(cls, values: Any, where: str) -> "Texts":
        strings = np.array(np.asarray(values, object).tolist(), object)
        for row, string in enumerate(strings):
            if not (isinstance(string, str) and string.strip()):
                fault = "is empty" if isinstance(string, str) else f"is {string!r}, and no text"
                raise UserError(f"{where}, row {row} {fault}. Fill it in, or remove the row.")
        return cls(strings)

    @classmethod
    def joined(cls, parts: Sequence["Texts"]) -> "Texts":
        strings = np.concatenate([part.strings for part in parts])
        if parts[0].tokens is None:
            return cls(strings)
        width = max(part.shape[1] for part in parts)
        return cls(strings, np.concatenate([widened(np.asarray(part), width) for part in parts]))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.strings.shape if self.tokens is None else self.tokens.shape

    @property
    def lengths(self) -> np.ndarray:
        return (np.asarray(self) != PAD).sum(axis=1)

    def __len__(self) -> int:
        return len(self.strings)

    def __getitem__(self, chosen: Any) -> "Texts":
        return Texts(self.strings[chosen], None if self.tokens is None else self.tokens[chosen])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self.strings if self.tokens is None else self.tokens

    def each_key(self) -> Iterator[bytes]:
        """Each text as the network sees it, so that a copy in another letter case is a copy."""
        return (row[row != PAD].astype("<i4").tobytes() for row in np.asarray(self))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Tokenizer:
    """A `tokenizer.json`, with how it is to be used. A run folder keeps a copy of the file."""

    digest: str
    max_tokens: int  # With those that mark the start and the end.
    lower_case: bool = False
    prefix: str = ""  # Goes before every text, as "query: " does for E5.
    path: Path = dataclasses.field(default=Path(), compare=False, metadata={"is_stored": False})

    def applied(self, arrays: Mapping[str, Any], source: str) -> dict[str, Any]:
        """The arrays with all their texts tokenised. It warns once of those that it cuts."""
        raw = {n: x for n, x in arrays.items() if isinstance(x, Texts) and x.tokens is None}
        done, cut = {}, 0
        for name, texts in raw.items():
            rows = list(self._ids(texts.strings))
            cut += sum(was_cut for _, was_cut in rows)
            width = max((len(ids) for ids, _ in rows), default=1)
            tokens = np.full((len(rows), width), PAD, np.int32)
            for row, (ids, _) in zip(tokens, rows, strict=True):
                row[: len(ids)] = ids
            done[name] = Texts(texts.strings, tokens)
        if cut:
            warnings.warn(
                f"{source}: {cut:,} of {sum(map(len, raw.values())):,} texts are longer than "
                f"{self.max_tokens} tokens, so only their starts are read.",
                stacklevel=2,
            )
        return {**arrays, **done}

    def _ids(self, strings: np.ndarray) -> Iterator[tuple[list[int], bool]]:
        encoder, most = _opened(self.path, self.digest), self.max_tokens
        for start in range(0, len(strings), _AT_ONCE):
            batch = [self.prefix + string for string in strings[start : start + _AT_ONCE]]
            batch = [string.lower() for string in batch] if self.lower_case else batch
            for ids in (encoding.ids for encoding in encoder.encode_batch(batch)):
                yield (ids[: most - 1] + ids[-1:], True) if len(ids) > most else (ids, False)


def has_texts(arrays: Mapping[str, Any]) -> bool:
    return any(isinstance(part, Texts) for part in arrays.values())


def require_texts(arrays: Mapping[str, Any], source: str) -> None:
    if not all(isinstance(part, Texts) for name, part in arrays.items() if name.startswith("x_")):
        raise UserError(
            f"{source} has inputs that are no texts, and this network reads text. Give a list of "
            'strings, or a table with a column "text" (--input-column names another).'
        )


def are_strings(values: Any) -> bool:
    """Whether it is a list or a column with a string for each example."""
    if not (isinstance(values, list | tuple) or getattr(values, "ndim", None) == 1):
        return False
    is_numeric = getattr(getattr(values, "dtype", None), "kind", "O") in "biufc"
    return not is_numeric and any(isinstance(value, str) for value in values)


def widened(tokens: np.ndarray, width: int) -> np.ndarray:
    """With padding added or removed."""
    spare = max(width - tokens.shape[1], 0)
    return np.pad(tokens[:, :width], ((0, 0), (0, spare)), constant_values=PAD)


def digest_of(path: Path) -> str:
    return hashlib.sha256(files.read_bytes(path)).hexdigest()


@functools.lru_cache(maxsize=2)
def _opened(path: Path, digest: str) -> Any:
    library = extra("tokenizers", "pretrained", "Reading text")
    if digest_of(path) != digest:
        raise UserError(f"{path} is not the tokenizer that was trained with. Restore it.")
    try:
        definition = files.read_json(path) | {"padding": None, "truncation": None}
        tokenizer = library.Tokenizer.from_str(json.dumps(definition))
        # Since 1.0, the library compiles first. transformers still asks for an earlier release.
        return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
    except Exception as error:  # Its earlier releases raise no narrower kind.
        raise UserError(f"{path} cannot be used ({error}). Fetch it again.") from error
