"""Orbax checkpoints.

Arrays are stored flat, under names such as `params.encoder.backbone.output.kernel`. So a part
can be read alone, and no class of Flax's or Optax's enters the format.
"""

import contextlib
import glob
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import jax
import orbax.checkpoint as ocp
from etils import epath

from hyperspace_jax.distributed import hosts
from hyperspace_jax.errors import UserError
from hyperspace_jax.io import files
from hyperspace_jax.runs.migrations import ARRAY_NAMES

_STARTED = re.compile(r"\d+(\.orbax-checkpoint-tmp.*)?")  # Earlier releases wrote to such names.
# TensorStore's status codes, and a bucket's.
_NO_ACCESS = re.compile(
    r"PERMISSION_DENIED|UNAUTHENTICATED|UNAVAILABLE|DEADLINE_EXCEEDED|^(403|503) "
)


class _LiteralPath(epath.gpath.PosixGPath):
    """Orbax lists its files by `glob`, in which etils takes the folder's name as a pattern too."""

    def glob(self, pattern: str) -> Iterator[Self]:
        return map(type(self), epath.Path(glob.escape(str(self))).glob(pattern))


def _literal(folder: Path) -> epath.Path:
    return _LiteralPath(str(folder)) if glob.has_magic(str(folder)) else epath.Path(folder)


class Checkpoints:
    """Saves in the background. Use it in a `with`, which waits for the last save.

    Attributes:
        best_step: Kept beside the newest few.
    """

    def __init__(self, folder: Path, *, keep: int) -> None:
        self._folder, self._keep = folder, keep
        self.best_step: int | None = None
        if hosts.is_writer() and folder.exists():
            whole = {*map(str, steps_in(folder))}
            for name in {*filter(_STARTED.fullmatch, files.entries(folder)[0])} - whole:
                epath.Path(folder, name).rmtree()
        hosts.wait("cleared unfinished checkpoints")
        files.refresh(folder)
        # Marking a checkpoint as whole needs no renaming of folders, which gcsfuse cannot do.
        marked = ocp.options.AtomicityOptions(ocp.options.AtomicityMode.COMMIT_FILE)
        options = ocp.CheckpointManagerOptions(preservation_policy=self, atomicity_options=marked)
        self._manager = ocp.CheckpointManager(_literal(folder), options=options)

    def should_preserve(self, checkpoints: Sequence[Any], *, context: Any) -> list[bool]:
        """Orbax asks as a save starts, and deletes only once that save is whole."""
        kept = {*sorted(found.step for found in checkpoints)[-self._keep :], self.best_step}
        return [found.step in kept for found in checkpoints]

    def save(self, step: int, state: Any) -> None:
        with self._failing_plainly():
            arrays = _as_stored(_all_storable(named(state)))
            self._manager.save(step, args=ocp.args.PyTreeSave(arrays), force=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._failing_plainly():
            self._manager.close()

    @contextlib.contextmanager
    def _failing_plainly(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Orbax and TensorStore report a full disk with many types.
            raise OSError(
                f"A checkpoint could not be saved in {self._folder} ({str(error)[:300]}). The "
                "last whole one is kept. Make room, and repeat the command to resume."
            ) from error


def steps_in(folder: Path) -> list[int]:
    """The steps of the checkpoints that Orbax has marked as whole."""
    found = [p for p in folder.iterdir() if p.name.isdecimal()] if folder.exists() else []
    whole = (p for p in found if (p / "commit_success.txt").exists())
    return sorted(int(path.name) for path in whole)


def latest_step(folder: Path) -> int | None:
    return max(steps_in(folder), default=None)


def shapes_in(folder: Path, step: int) -> dict[str, tuple[int, ...]]:
    with _reading(folder, step) as path:
        arrays = ocp.PyTreeCheckpointHandler().metadata(path).items()
        return {ARRAY_NAMES.get(name, name): array.shape for name, array in arrays}


def misfits(folder: Path, step: int, template: Any, padded: tuple[str, ...] = ()) -> list[str]:
    """Why the checkpoint cannot fill `template`, if it cannot.

    Arrays whose names end as in `padded` may have been saved with other padding.
    """
    stored, found = shapes_in(folder, step), []
    for name, array in jax.eval_shape(_all_storable, named(template)).items():
        fixed = slice(name.endswith(padded), None)
        if name not in stored or stored[name][fixed] != array.shape[fixed]:
            found.append(f"it has no {name} of shape {array.shape}")
    return found


def restore(
    folder: Path, step: int, template: Any, shardings: Any, padded: tuple[str, ...] = ()
) -> Any:
    """Reads the arrays that `template` has, onto any devices. It writes nothing."""
    if faults := misfits(folder, step, template, padded):
        raise UserError(
            f"The checkpoint {folder / str(step)} does not fit this run: {faults[0]}. Use the "
            "config and the code that it was trained with."
        )
    expected, placed = named(template), named(jax.tree.broadcast(shardings, template))
    wanted = {
        name: jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=placed[name])
        for name, array in jax.eval_shape(_all_storable, expected).items()
    }
    wanted = _as_stored(wanted)
    restore_args = ocp.checkpoint_utils.construct_restore_args(wanted, strict=False)
    arguments = ocp.args.PyTreeRestore(wanted, restore_args, partial_restore=True)
    with _reading(folder, step) as path:
        arrays = ocp.PyTreeCheckpointHandler().restore(path, args=arguments)
    arrays = {ARRAY_NAMES.get(name, name): array for name, array in arrays.items()}
    leaves = [
        jax.random.wrap_key_data(arrays[name]) if _is_key(like) else arrays[name]
        for name, like in expected.items()
    ]
    return jax.tree.unflatten(jax.tree.structure(template), leaves)


@contextlib.contextmanager
def _reading(folder: Path, step: int) -> Iterator[epath.Path]:
    path = _literal(folder) / str(step) / "default"
    try:
        yield path
    except Exception as error:  # Orbax and TensorStore report damage with many types.
        if cause := _why_unreadable(error):
            raise UserError(
                f"The checkpoint {path.parent} cannot be read just now ({cause}). Check your "
                "access to it, and try again."
            ) from error
        raise UserError(
            f"The checkpoint {path.parent} is damaged. Restore it from a copy, or remove it and "
            "any results.json, and train again to continue from the one before."
        ) from error


def _why_unreadable(error: BaseException | None) -> str | None:
    """The fault of a disk, a permission or a network, if one lies behind the error."""
    while error:
        is_of_access = isinstance(error, OSError) and not isinstance(error, FileNotFoundError)
        if is_of_access or _NO_ACCESS.search(str(error)):
            return str(error).splitlines()[0][:200]
        error = error.__cause__ or error.__context__
    return None


def named(tree: Any) -> dict[str, Any]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def _as_stored(arrays: dict[str, Any]) -> dict[str, Any]:
    stored = {name: old for old, name in ARRAY_NAMES.items()}
    return {stored.get(name, name): array for name, array in arrays.items()}


def _is_key(array: jax.Array) -> bool:
    return jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)


def _all_storable(arrays: dict[str, jax.Array]) -> dict[str, jax.Array]:
    return {name: jax.random.key_data(a) if _is_key(a) else a for name, a in arrays.items()}
