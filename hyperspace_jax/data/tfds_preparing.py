"""Downloads and prepares TFDS data sets: after saying so, and in one process for each folder."""

import contextlib
import fnmatch
import importlib.util
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from hyperspace_jax.data import known, tensorflow_devices, tfds_folders
from hyperspace_jax.errors import UserError, listing, suggest
from hyperspace_jax.io import files, locks

IMAGENET100 = "imagenet100"
INSTALL = 'Install the "tensorflow" extra (in a clone: pip install ".[tensorflow]")'


class UnavailableError(UserError):
    """TFDS knows the data set, but it cannot be prepared here."""


def stored_as(name: str) -> str:
    return "imagenet2012" if name == IMAGENET100 else name


def prepare(needed: Sequence[str], optional: Sequence[str], tfds_dir: str | None) -> dict[str, str]:
    """Prepares those that are absent. Returns why, for each `optional` one that cannot be."""
    faults: dict[str, str] = {}

    @contextlib.contextmanager
    def tolerating(name: str) -> Iterator[None]:
        try:
            yield
        except UnavailableError as error:
            if name in needed:
                raise
            faults[name] = str(error)

    if not (names := dict.fromkeys([*needed, *optional])):
        return faults
    with tensorflow_devices.hidden():
        root, builders = tfds_folders.root_of(tfds_dir), {}
        for name in names:
            if not tfds_folders.find(stored_as(name), root):
                with tolerating(name):
                    builders[name] = _checked_builder(stored_as(name), root)
        if builders:
            _announce(builders, root, [name for name in builders if name not in needed])
        for name in builders:
            with tolerating(name):
                _prepare_once(stored_as(name), root)
    return faults


def _checked_builder(name: str, root: Path) -> Any:
    """Builders find out what they lack only after a long download, so ask first."""
    builder = _builder_class(name)
    modules = ("tensorflow", *known.IMPORTS.get(builder.name, ()))
    manual, by_hand = root / "downloads" / "manual", builder.MANUAL_DOWNLOAD_INSTRUCTIONS
    where = f" Its files go in {manual}: {' '.join(by_hand.split())}" if by_hand else ""
    absent = f'The TFDS data set "{name}" is not in {root}'
    if lacking := [module for module in modules if not _is_installed(module)]:
        raise UnavailableError(
            f"{absent}, and preparing it needs {' and '.join(lacking)}. {INSTALL}, or set "
            f"data.tfds_dir to a folder where it is prepared.{where}"
        )
    if by_hand and not manual.exists():
        raise UnavailableError(f"{absent}, and must be downloaded by hand.{where}")
    return builder


def _builder_class(name: str) -> Any:
    """Refuses a name, config or version that TFDS does not know."""
    import tensorflow_datasets as tfds

    path, _, version = name.partition(":")
    base, _, config = path.partition("/")
    if base not in (names := tfds.list_builders(with_community_datasets=False)):
        nearest = suggest(name, ["digits", IMAGENET100, *names])
        raise UserError(f'"{name}" is neither a file nor a TFDS data set. {nearest}')
    try:
        builder = tfds.builder_cls(base)
    except ImportError as error:
        raise UnavailableError(f'Preparing "{name}" needs {error.name}. {INSTALL}.') from error
    configs = builder.builder_configs
    if config and config not in configs:
        remedy = suggest(config, configs) if configs else "Leave it out."
        raise UserError(f'The TFDS data set "{base}" has no config "{config}". {remedy}')
    versions = [builder.VERSION, *builder.SUPPORTED_VERSIONS]
    versions += [v for each in configs.values() for v in (each.version, *each.supported_versions)]
    versions = sorted({str(each) for each in versions if each})
    if version and not fnmatch.filter(versions, version):
        raise UserError(
            f'The TFDS data set "{base}" has no version {version}. Choose from: '
            f"{listing(versions)}."
        )
    return builder


def _is_installed(module: str) -> bool:
    if module == "tensorflow":  # Slow to import, and a process that only waits does without.
        return importlib.util.find_spec(module) is not None
    try:
        importlib.import_module(module)  # OpenCV's desktop build fails here on most servers.
    except ImportError:
        return False
    return True


def _announce(builders: dict[str, Any], root: Path, optional: Sequence[str]) -> None:
    lines = [f"  {name}: {_download_of(builder)}" for name, builder in builders.items()]
    skip = "To skip this, stop now and set data.tfds_dir to a folder where they are prepared."
    if optional:
        skip += f" Training also works without {listing(optional)}: leave any out of ood.sets, or"
        skip += " pass --config.ood.sets=[] for no OOD sets."
    print(f"Preparing TFDS data sets in {root}:", *lines, skip, sep="\n", file=sys.stderr)


def _download_of(builder: Any) -> str:
    if builder.MANUAL_DOWNLOAD_INSTRUCTIONS:
        return "from the files that you downloaded"
    # A file is listed once for each of its addresses, and for whichever config it serves.
    size = sum({info.checksum: info.size for info in (builder.url_infos or {}).values()}.values())
    if not size:
        return "a download of unknown size"
    amount = f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{max(size / 1e6, 1):.0f} MB"
    return f"{'at most ' * (len(builder.BUILDER_CONFIGS) > 1)}{amount} to download"


def _prepare_once(name: str, root: Path) -> None:
    def is_there() -> bool:
        return tfds_folders.find(name, root) is not None

    lock = root / ".locks" / name.partition(":")[0].partition("/")[0]  # Configs share downloads.
    try:
        files.make_folder(lock)
        notice = f'Waiting for another process, which is preparing "{name}" in {root}.'
        with locks.awaited(lock, unless=is_there, notice=notice):
            if not is_there():
                _build(name, root)
    except Exception as error:  # Each builder fails in its own way.
        if not is_there():  # Where locks do not reach across hosts, another may have been first.
            raise UnavailableError(
                f'Could not prepare the TFDS data set "{name}" in {root}: {error}\nPrepare it on a '
                "machine that can download it, then set data.tfds_dir to a copy of that folder."
            ) from error


def _build(name: str, root: Path) -> None:
    import tensorflow_datasets as tfds

    with contextlib.ExitStack() as stack:
        # ArrayRecord reads from a bucket, but cannot write to one.
        local = stack.enter_context(files.staged(root, last=tfds_folders.LAST_FILE))
        downloads = None if local == root else stack.enter_context(tempfile.TemporaryDirectory())
        config = tfds.download.DownloadConfig(manual_dir=str(root / "downloads" / "manual"))
        builder = tfds.builder(name, data_dir=local, file_format="array_record")
        builder.download_and_prepare(download_dir=downloads, download_config=config)
