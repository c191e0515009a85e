"""Keeps a second writer out of a folder, and lets the next in once the first has died."""

import contextlib
import os
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

from hyperspace_jax.errors import UserError
from hyperspace_jax.io import files

_BEAT_SECONDS = 5.0
_MISSED_BEATS = 4


class InUseError(UserError):
    """Another live process holds the folder."""


def held(folder: Path) -> contextlib.AbstractContextManager[None]:
    return _locked(folder) if files.is_local(folder) and os.name == "posix" else _leased(folder)


@contextlib.contextmanager
def awaited(folder: Path, *, unless: Callable[[], bool], notice: str) -> Iterator[None]:
    """As `held`, but waits however long it takes. Once `unless()` holds, it goes on unlocked."""
    with contextlib.ExitStack() as stack:
        while not unless():
            with contextlib.suppress(InUseError):
                stack.enter_context(held(folder))
                break
            if notice:
                print(notice, file=sys.stderr)
                notice = ""
            time.sleep(_BEAT_SECONDS)
        yield


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The system drops this lock when its process ends, however it ends."""
    import fcntl

    with (folder / ".lock").open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            fallback: contextlib.AbstractContextManager[None] = contextlib.nullcontext()
        except BlockingIOError:
            raise _in_use(folder) from None
        except OSError:  # Some cluster file systems have no locks.
            fallback = _leased(folder)
        with fallback:
            yield


@contextlib.contextmanager
def _leased(folder: Path) -> Iterator[None]:
    """A file that its holder keeps changing. One that stays the same was left by the dead."""
    path, name, done = folder / ".lease", uuid.uuid4().hex, threading.Event()

    def content() -> str | None:
        files.refresh(folder, depth=0)
        with contextlib.suppress(FileNotFoundError):
            return path.read_text() if path.exists() else None
        return None

    def beat() -> None:
        while not done.wait(_BEAT_SECONDS):
            with contextlib.suppress(OSError):
                path.write_text(f"{name} {time.time()}")

    if (first := content()) is not None:
        for _ in range(_MISSED_BEATS):
            time.sleep(_BEAT_SECONDS)
            if content() not in (first, None):
                raise _in_use(folder)
    path.write_text(name)
    time.sleep(_BEAT_SECONDS / 5)  # Of two that start together, the later write wins.
    if content() != name:
        raise _in_use(folder)
    (thread := threading.Thread(target=beat, daemon=True)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        path.unlink(missing_ok=True)


def _in_use(folder: Path) -> UserError:
    return InUseError(
        f"Another process is training in {folder}. Wait for it, stop it, or choose a new workdir."
    )
