"""Keeps TensorFlow off the accelerators. Its first operation would take most of their memory."""

import contextlib
import copy
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from typing import Any


@contextlib.contextmanager
def hidden() -> Iterator[None]:
    """Hides them for good, if TensorFlow is imported by now or in the block. It imports nothing."""
    if tensorflow := sys.modules.get("tensorflow"):
        _hide(tensorflow)
    sys.meta_path.insert(0, finder := _Finder())
    try:
        yield
    finally:
        sys.meta_path.remove(finder)


def _hide(tensorflow: Any) -> None:
    for kind in ("GPU", "TPU"):
        with contextlib.suppress(RuntimeError):  # The user's program has initialised it already.
            tensorflow.config.set_visible_devices([], kind)


class _Finder:
    """TFDS imports TensorFlow at its first use, so there is no moment between the two but this."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != "tensorflow":
            return None
        others = (f for f in sys.meta_path if hasattr(f, "find_spec") and type(f) is not _Finder)
        spec = next(filter(None, (other.find_spec(name, path, target) for other in others)), None)
        if spec and spec.loader:
            loader: Any = copy.copy(spec.loader)  # It may serve other modules too.
            execute = loader.exec_module

            def execute_and_hide(module: Any) -> None:
                execute(module)
                _hide(sys.modules[name])

            spec.loader, loader.exec_module = loader, execute_and_hide
        return spec
