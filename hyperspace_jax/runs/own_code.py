"""The code of a trained run's model and loss. A name that a folder holds is never imported."""

import dataclasses
import warnings
from collections.abc import Mapping
from typing import Any

from flax import linen, nnx

from hyperspace_jax.errors import UserError
from hyperspace_jax.evaluation.registry import EVALUATORS
from hyperspace_jax.models.encoder import Encoder
from hyperspace_jax.models.registry import MODELS
from hyperspace_jax.models.spec import EncoderSpec, returning
from hyperspace_jax.objectives.registry import LOSSES
from hyperspace_jax.registry import Choice, Registry
from hyperspace_jax.runs import probes
from hyperspace_jax.runs.manifest import Manifest
from hyperspace_jax.runs.readings import START


class OwnCode:
    """Finds each part, and refuses a user's that no longer computes what it did in training."""

    def __init__(
        self,
        manifest: Manifest,
        run: str,
        *,
        model: Any = None,
        loss: Any = None,
        evaluators: Mapping[str, Choice] | None = None,
    ) -> None:
        """`run` is what messages call it. A part that is not given may be a registered one."""
        self._manifest, self._run, self._evaluators = manifest, run, evaluators
        if isinstance(model, str):
            model = MODELS.known(model) or MODELS.imported(model)
        if isinstance(model, type) and not manifest.is_config:
            raise UserError(
                f"{run} was trained by fit, on a module that was built already. Give one like it, "
                f"such as {model.__name__}(nnx.Rngs(0)). For --model, name such a module, or a "
                "function of (task, rngs) that returns it."
            )
        model = returning(model) if isinstance(model, nnx.Module | linen.Module) else model
        loss = LOSSES.find(loss) if isinstance(loss, str) else loss
        self._parts = {
            "model": self._found(MODELS, manifest.model.network, model),
            "loss": self._found(LOSSES, manifest.loss, loss),
        }

    def model(self) -> EncoderSpec:
        return dataclasses.replace(self._manifest.model, network=self._part("model"))

    def loss(self) -> Choice:
        return self._part("loss")

    def evaluators(self) -> Mapping[str, Choice]:
        if self._evaluators is not None:
            return self._evaluators
        known = {}
        for spec in self._manifest.evaluation.evaluators:
            if EVALUATORS.known(spec.partition("(")[0].strip()):
                known[spec] = EVALUATORS.choose(spec)
            else:
                warnings.warn(
                    f'The evaluator "{spec}" is left out. Register it first.', stacklevel=3
                )
        return known

    def check(self, kind: str) -> None:
        """Probes the "model" or the "loss" as its code stands now."""
        manifest = self._manifest
        if not ((stored := manifest.probes.get(kind)) and stored.readings):
            return
        given = manifest.task, manifest.inputs, manifest.block_size
        if kind == "model":
            probe = probes.of_model(self.model(), *given, in_training=False)
        else:
            probe = probes.of_loss(self.loss(), *given)
        if any(not name.startswith(START) for name in probe.changes(stored)):
            raise UserError(
                f'This {kind} computes something else than "{stored.name}" did when {self._run} '
                "was trained. Go back to that code, with any helpers that it calls, or train a "
                "new run."
            )

    def check_module(self, module: nnx.Module | None) -> None:
        self.check("model" if isinstance(module, Encoder) else "loss")

    def _found(self, parts: Registry, stored: Choice, given: Any) -> Choice | None:
        ours = parts.built_in.get(stored.name)
        if not stored.is_users:
            if given is not None and getattr(given, "part", given) is not ours:
                raise UserError(
                    f'{self._run} was trained with the built-in {parts.kind} "{stored.name}". '
                    f"Leave {parts.kind} (--{parts.kind}) out."
                )
            return dataclasses.replace(stored, part=ours) if ours else None
        if (given := parts.users.get(stored.name) if given is None else given) is None:
            return None
        taken = parts.take(given)
        options = {n: dict(stored.options).get(n, value) for n, value in taken.options}
        return dataclasses.replace(taken, name=stored.name, options=tuple(options.items()))

    def _part(self, kind: str) -> Choice:
        if (part := self._parts[kind]) is None:
            name = (self._manifest.loss if kind == "loss" else self._manifest.model.network).name
            raise UserError(
                f'{self._run} was trained with the {kind} "{name}", and opening a run never '
                f"imports code. Name that {kind} yourself: load_run(workdir, {kind}=...), or "
                f"--{kind} module:attribute.{' Embedding works without it.' * (kind == 'loss')}"
            )
        return part
