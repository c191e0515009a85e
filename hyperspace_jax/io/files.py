"""Files that are never seen half written, and formats that carry a version."""

import contextlib
import errno
import io
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO, cast

from hyperspace_jax.errors import UserError

PathLike = str | os.PathLike[str]


def any_path(path: PathLike) -> Path:
    """The absolute path, with `~` expanded. A bucket's is an `etils.epath` path."""
    if is_local(path):
        return Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100 (keeps links)
    from etils import epath

    if not str(path).startswith("gs://"):  # Orbax writes its arrays to no other kind.
        raise UserError(f"{path} is neither on a disk nor in a gs:// bucket. Give one that is.")
    if not isinstance(path, epath.Path):
        try:
            epath.Path(path).exists()
        except ImportError as error:
            raise UserError(f"{path} needs gcsfs ({error}). Run pip install gcsfs.") from error
        except OSError as error:
            raise _refused(path, "read", error) from error
    return cast(Path, epath.Path(path))


def _refused(path: PathLike, verb: str, error: OSError) -> UserError:
    reason = " ".join(str(error).split())
    return UserError(
        f"Cannot {verb} {path} ({reason}). Check that this machine's account has that permission."
    )


def is_local(path: PathLike) -> bool:
    return "://" not in str(path)


def size_of(path: Path) -> int:
    return path.stat().st_size if is_local(path) else cast(Any, path.stat()).length


def entries(folder: Path) -> tuple[list[str], list[str]]:
    """The names of its folders and of its files, from one listing."""
    if not is_local(folder):
        _, inner, others = next(cast(Any, folder).walk(), (folder, [], []))
        return [name.rstrip("/") for name in inner], [name for name in others if name]
    is_folder = {entry.name: entry.is_dir() for entry in os.scandir(folder)}
    return [n for n in is_folder if is_folder[n]], [n for n in is_folder if not is_folder[n]]


def refresh(folder: Path, depth: int = 2) -> None:
    """Forgets what this machine has cached of a folder, in which another has written.

    NFS remembers that a file is absent until its folder is opened, and gcsfs keeps its listings.
    """
    if is_local(folder):
        for above in (*reversed(folder.parents), folder):
            with contextlib.suppress(OSError):
                os.scandir(above).close()
    else:
        from etils import epath

        with contextlib.suppress(ImportError):  # TensorFlow's client is then used.
            epath.backend.fsspec_backend.fs(folder).invalidate_cache(str(folder))
    for name in entries(folder)[0] if depth and folder.is_dir() else ():
        with contextlib.suppress(OSError):  # An old checkpoint may just be going.
            refresh(folder / name, depth - 1)


def check_writable(folder: Path) -> None:
    """Refuses a mount that cannot replace a file or append to one, such as Mountpoint for S3."""
    if not is_local(folder):
        try:
            (probe := folder / f".probe-{uuid.uuid4().hex}").write_bytes(b"")
            probe.unlink()
        except OSError as error:
            raise _refused(folder, "write and delete in", error) from error
        return
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    try:
        write_text(probe := nearest / f".probe-{uuid.uuid4().hex}", "")
        with probe.open("a") as file:
            file.write("\n")
        write_text(probe, "")
        probe.unlink()
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise UserError(
            f"Files in {folder} cannot be written, replaced or appended to ({error.strerror}), as "
            "a run's must be. Choose a disk or a gs:// bucket, and copy the run from there."
        ) from error


@contextlib.contextmanager
def staged(folder: Path, *, last: str = "") -> Iterator[Path]:
    """Yields a folder on this machine, whose files end up in `folder`, `last` last."""
    if is_local(folder):
        yield folder
        return
    with tempfile.TemporaryDirectory() as scratch:
        yield Path(scratch)
        made = filter(Path.is_file, Path(scratch).rglob("*"))
        for path in sorted(made, key=lambda path: path.name == last):
            move(path, folder / path.relative_to(scratch).as_posix())


def move(source: Path, target: Path) -> None:
    """Moves a file from this machine to a bucket, or within one disk."""
    make_folder(target.parent)
    with writing(target):
        if is_local(target):
            shutil.move(source, target)
        else:
            target.write_bytes(source.read_bytes())


def make_folder(path: Path) -> None:
    try:
        if is_local(path):  # A bucket has none, and gcsfs would try to make the bucket.
            path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(
            f"Cannot make the folder {path}: {error.strerror}. Choose another place."
        ) from error


def read_bytes(path: PathLike) -> bytes:
    with opened(path) as file:
        return file.read()


def opened(path: PathLike) -> BinaryIO:
    """Opens a file for reading. A bucket's object is fetched whole, since its readers seek."""
    with reading(path):
        if is_local(path):
            return Path(path).open("rb")
        if not (remote := any_path(path)).is_file():  # Each client has its own error for that.
            raise FileNotFoundError(errno.ENOENT, "No such file")
        return io.BytesIO(remote.read_bytes())


@contextlib.contextmanager
def reading(path: PathLike) -> Iterator[None]:
    """Turns a failure to open `path` into a user error."""
    try:
        yield
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise UserError(
            f"Cannot read {path}: {error.strerror or 'No such file'}. Check the path."
        ) from error


class WriteError(OSError):
    """A failed write. Its message names the file, which the system's own often does not."""

    def __str__(self) -> str:
        return f"Cannot write {self.filename}: {self.strerror}. Make room, or choose another place."


@contextlib.contextmanager
def writing(path: PathLike) -> Iterator[None]:
    try:
        yield
    except WriteError:
        raise
    except OSError as error:
        raise WriteError(error.errno, error.strerror or str(error), str(path)) from error


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path, which takes the place of `path` once it is wholly on disk."""
    if not is_local(path):  # A bucket shows an object only once it is whole.
        with writing(path), staged(path.parent) as local:
            yield local / path.name
        return
    scratch = path.with_name(f".partial-{path.name}")
    with writing(path):
        try:
            yield scratch
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(text.encode())


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False) + "\n")


def read_json(path: PathLike) -> dict[str, Any]:
    raw = read_bytes(path)
    try:
        content = json.loads(raw)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is damaged ({error}). Restore it from a copy.") from error
    if not isinstance(content, dict):
        raise UserError(f"{path} does not hold a JSON object. Restore it from a copy.")
    return content


def stamp(kind: str, version: int) -> dict[str, Any]:
    """The entries with which every stored format starts."""
    return {"format": f"hyperspace_jax.{kind}", "format_version": version}


def read_stamped(path: Path, kind: str, newest: int) -> dict[str, Any]:
    """Reads a JSON record, and refuses one of another kind or of a newer version."""
    check_stamp(content := read_json(path), path, kind, newest)
    return content


def check_stamp(content: Mapping[str, Any], path: PathLike, kind: str, newest: int) -> None:
    """Refuses another kind of file, or a version that this release does not know."""
    version = content.get("format_version")
    if content.get("format") != stamp(kind, newest)["format"] or not isinstance(version, int):
        raise UserError(f"{path} does not describe a hyperspace_jax {kind}. Check the path.")
    if version > newest:
        raise UserError(
            f"{path} has format version {version}, but this release reads up to {newest}. "
            "Upgrade hyperspace_jax."
        )
