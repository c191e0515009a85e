"""The images of a prepared TFDS split, left in their ArrayRecord files."""

import contextlib
from pathlib import Path
from typing import Any

import numpy as np

from hyperspace_jax.data import cache, streaming
from hyperspace_jax.io import files

_BLOCK = 256
_SPARE_FILES = 1024


class Examples:
    """A store of one feature's encoded images."""

    def __init__(self, builder: Any, split: str, key: str) -> None:
        import tensorflow_datasets as tfds
        from tensorflow_datasets.proto import tf_example_pb2

        raw = tfds.decode.DeserializeMethod.RAW_BYTES
        self._records = builder.as_data_source(split, deserialize_method=raw).data_source
        self._parse, self._key = tf_example_pb2.Example.FromString, key
        self._folder, self._split = files.any_path(builder.data_dir), split
        _allow_open_files(len(self._shards()))

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, position: int) -> bytes:
        return self._parse(self._records[position]).features.feature[self._key].bytes_list.value[0]

    def name(self, position: int) -> str:
        return f"{position} of the {self._split} split in {self._folder}"

    def key(self, position: int) -> bytes:
        return f"{'/'.join(self._folder.parts[-2:])} {self._split} {len(self)} {position}".encode()

    def signature(self) -> bytes:
        return repr([_size_and_time(path)[0] for path in self._shards()]).encode()

    def labels(self, key: str) -> np.ndarray:
        """Reads the labels. They lie between the images, so a large split's are cached."""
        stamps = [(str(path), _size_and_time(path)[1]) for path in self._shards()]
        name = repr((key, stamps)).encode() + self.signature()
        if (known := cache.recall(name)) is not None:
            return known

        def block(start: int) -> list[int]:
            records = self._records.__getitems__(range(start, min(start + _BLOCK, len(self))))
            return [self._parse(r).features.feature[key].int64_list.value[0] for r in records]

        labels = np.concatenate([*streaming.prefetched(block, range(0, len(self), _BLOCK))])
        if len(labels) >= cache.MIN_ROWS:
            cache.remember(name, labels)
        return labels

    def _shards(self) -> list[Path]:
        return sorted(self._folder.glob(f"*-{self._split}.array_record*"))


def _size_and_time(path: Path) -> tuple[int, int]:
    stat: Any = path.stat()  # A bucket's has other names.
    return (stat.st_size, stat.st_mtime_ns) if files.is_local(path) else (stat.length, stat.mtime)


def _allow_open_files(shards: int) -> None:
    """Raises the limit on open files, since each shard stays open and ImageNet has 1,024."""
    with contextlib.suppress(ImportError, ValueError):  # Windows has no such limit.
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < (wanted := 4 * shards + _SPARE_FILES):
            resource.setrlimit(
                resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard)
            )
