"""An optimiser with all that goes around it: schedule, clipping, decay, and rates by part."""

import dataclasses
import inspect
from typing import Any, Self

import jax
import optax
from jax.typing import ArrayLike

from hyperspace_jax.errors import UserError
from hyperspace_jax.optim.optimizers import DECAYS, MASKS, sgd
from hyperspace_jax.optim.schedules import SCHEDULES, make_schedule
from hyperspace_jax.registry import Choice, described


@dataclasses.dataclass(frozen=True, kw_only=True)
class OptimizerSpec:
    """The peak rate is an argument of the step, so that one program serves every rate."""

    optimizer: Choice  # Called with a schedule.
    schedule: Choice
    peak_rate: float | None = dataclasses.field(default=None, compare=False)  # None if unknown.
    steps: int = 1
    warmup_fraction: float = 0.0
    weight_decay: float = 0.0
    decay_on: str = "matrices"
    decays: bool = True  # Turning it off leaves the state's structure as it is.
    clip_norm: float | None = None
    rate_scales: tuple[tuple[str, float], ...] = ()  # By the start of a name. The first counts.
    ema: float | None = None
    points: tuple[str, ...] = ()  # The names of the parameters that lie on a manifold.
    # The state then has a part for each optimiser, so that all checkpoints have one structure.
    pretrains_by_sgd: bool = False
    is_pretraining: bool = False

    @classmethod
    def of(cls, optimizer: Any) -> Self:
        """Takes a spec, or an Optax transformation, which brings its own rate."""
        if isinstance(optimizer, cls):
            return optimizer
        if isinstance(optimizer, optax.MultiSteps):
            optimizer = optimizer.gradient_transformation()
        if not isinstance(optimizer, optax.GradientTransformation):
            raise UserError(
                f"optimizer is {described(optimizer)}. Give an Optax transformation, such as "
                "optax.adamw(1e-3)."
            )
        given = Choice("optimizer", lambda schedule: optimizer, is_users=True)
        return cls(optimizer=given, schedule=SCHEDULES.choose("constant"))

    @property
    def is_users(self) -> bool:
        return self.optimizer.is_users or self.schedule.is_users

    def for_pretraining(self, rate: float, decay_every_steps: int | None) -> Self:
        """Plain SGD with momentum, whose rate may be cut tenfold at intervals."""
        decay = f"exponential_decay(transition_steps={decay_every_steps},staircase=true)"
        schedule = SCHEDULES.choose(decay if decay_every_steps else "constant")
        plain: dict[str, Any] = {"clip_norm": None, "warmup_fraction": 0.0, "rate_scales": ()}
        return dataclasses.replace(
            self, schedule=schedule, peak_rate=rate, is_pretraining=True, **plain
        )

    def at(self, peak: ArrayLike) -> tuple[optax.GradientTransformationExtraArgs, optax.Schedule]:
        """The whole transformation and its schedule. Only the inner optimiser has any state."""
        schedule = make_schedule(
            self.schedule, peak=peak, steps=self.steps, warmup_fraction=self.warmup_fraction
        )
        before, optimizer = self._with_decay(schedule)
        if self.pretrains_by_sgd:
            before = optax.identity() if self.is_pretraining else before
            optimizer = _one_of((optimizer, sgd(schedule)), int(self.is_pretraining))
        if self.clip_norm is not None:
            before = optax.chain(optax.clip_by_global_norm(self.clip_norm), before)

        def update(gradients: Any, state: Any, params: Any = None, **extra: Any) -> tuple[Any, Any]:
            gradients, _ = before.update(gradients, before.init(params), params)
            inner = optax.with_extra_args_support(optimizer)
            if self.points:
                extra = {"points": dict.fromkeys(self.points)} | extra
            updates, state = inner.update(gradients, state, params, **extra)
            return jax.tree.map_with_path(self._scaled, updates), state

        def init(params: Any) -> Any:
            state = optimizer.init(params)
            if any(map(_is_schedule_free, jax.tree.leaves(state, _is_schedule_free))):
                raise UserError(
                    "A schedule-free optimizer is evaluated at other weights than it trains. "
                    "Choose another."
                )
            return state

        return optax.GradientTransformationExtraArgs(init, update), schedule

    def _with_decay(self, schedule: optax.Schedule) -> tuple[Any, optax.GradientTransformation]:
        """The transformation that precedes the optimiser, and the optimiser, with weight decay."""
        takes, decay = inspect.signature(self.optimizer.part).parameters, self.weight_decay
        decays, masks = ([name for name in names if name in takes] for names in (DECAYS, MASKS))
        mask = _is_matrix if self.decay_on == "matrices" and decay else None

        def made(decay: float, **more: Any) -> optax.GradientTransformation:
            found = self.optimizer(schedule, **dict.fromkeys(decays, decay * self.decays), **more)
            if not isinstance(found, optax.GradientTransformation):
                raise UserError(
                    f'The optimizer "{self.optimizer.name}" returned {described(found)}. Return an '
                    "optax.GradientTransformation, such as optax.adam(learning_rate). To add up "
                    "gradients, set microbatches."
                )
            return found

        if not decays:  # It joins the gradient, as in PyTorch's SGD, Adam and RMSprop.
            return optax.add_decayed_weights(decay * self.decays, mask), made(0)
        if mask is None:
            return optax.identity(), made(decay)
        if masks and len(decays) == 1:
            return optax.identity(), made(decay, **{masks[0]: mask})
        return optax.identity(), optax.partition({True: made(decay), False: made(0.0)}, mask)

    def _scaled(self, path: Any, update: jax.Array) -> jax.Array:
        name = jax.tree_util.keystr(path, simple=True, separator=".")
        scale = next((scale for start, scale in self.rate_scales if name.startswith(start)), 1)
        return update if scale == 1 else scale * update


def _one_of(optimizers: tuple[Any, ...], active: int) -> optax.GradientTransformationExtraArgs:
    def update(gradients: Any, states: Any, params: Any = None, **extra: Any) -> tuple[Any, Any]:
        inner = optax.with_extra_args_support(optimizers[active])
        updates, state = inner.update(gradients, states[active], params, **extra)
        return updates, (*states[:active], state, *states[active + 1 :])

    return optax.GradientTransformationExtraArgs(optax.chain(*optimizers).init, update)


def _is_schedule_free(state: Any) -> bool:
    return isinstance(state, optax.contrib.ScheduleFreeState)


def _is_matrix(params: Any) -> Any:
    return jax.tree.map(lambda array: array.ndim >= 2, params)
