"""The code of a stored run's loss or model. A name in the folder is never imported."""

import warnings
from pathlib import Path
from typing import Any

from hyperspace_jax.errors import UserError
from hyperspace_jax.registry import Registry
from hyperspace_jax.registry.source import is_ours


class Reopened:
    def __init__(
        self, parts: Registry, name: str, fingerprint: str | None, workdir: Path, given: Any
    ) -> None:
        """`fingerprint` is None for a built-in part. `given` is the user's part, or its name."""
        self._kind, self._name, self._workdir, self.fingerprint = (
            parts.kind,
            name,
            workdir,
            fingerprint,
        )
        given = parts.find(given) if isinstance(given, str) else given
        self._part = given or (parts.users if fingerprint else parts.built_in).get(name)
        if given and not fingerprint and given is not parts.built_in.get(name):
            raise UserError(
                f'{workdir} was trained with the built-in {parts.kind} "{name}". Leave '
                f"{parts.kind} (--{parts.kind}) out."
            )
        if (
            given
            and fingerprint
            and not is_ours(given)
            and fingerprint != parts.fingerprint_of(given)
        ):
            changed = (
                f'This {parts.kind}\'s code is not that of "{name}" when {workdir} was trained.'
            )
            warnings.warn(changed, stacklevel=4)

    def part(self) -> Any:
        if self._part is None:
            kind = self._kind
            raise UserError(
                f'{self._workdir} was trained with the {kind} "{self._name}", and opening a run '
                f"never imports code. Name that {kind} yourself: load_run(workdir, {kind}=...), or "
                f"--{kind} module:attribute.{' Embedding works without it.' * (kind == 'loss')}"
            )
        return self._part
