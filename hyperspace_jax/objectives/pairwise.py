"""The pair losses as objectives, with their miners and memory. They predict no classes."""

import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from hyperspace_jax import losses, miners
from hyperspace_jax.errors import UserError, require, suggest
from hyperspace_jax.losses.conventions import require_base, require_margins
from hyperspace_jax.models.task import Task
from hyperspace_jax.objectives.protocol import Batch
from hyperspace_jax.objectives.spaces import InSpace
from hyperspace_jax.registry import Registry
from hyperspace_jax.registry.limits import Count, Fraction, NotNegative, Positive, Whole


class _Miners(Registry):
    def parameters(self, part: Any) -> list[inspect.Parameter]:
        return [p for p in super().parameters(part) or () if isinstance(p.default, float)]

    def imported(self, name: str) -> Any:
        raise UserError(f'loss.miner: there is no miner "{name}". {suggest(name, self.names())}')


MINERS = _Miners("miner", {name: getattr(miners, name) for name in miners.__all__}, 2, "")


class Pairwise(InSpace):
    predicts_classes = False
    formula: Callable[..., jax.Array]
    options: tuple[tuple[str, Any], ...]

    def __init__(
        self,
        task: Task,
        rngs: nnx.Rngs,
        *,
        miner: str | None = None,
        memory_size: Count | None = None,
        memory_warmup_steps: Whole = 0,
        **shared: Any,
    ) -> None:
        super().__init__(task, rngs, **shared)
        self.miner = nnx.static(MINERS.choose(miner) if miner else None)
        if self.miner and self.miner.part is miners.distance_weighted:
            require(self.metric == "sphere", "loss.metric", self.metric, "sphere for this miner")
        if memory_warmup_steps and not memory_size:
            raise UserError("loss.memory_warmup_steps has no effect. Set loss.memory_size too.")
        self.memory = (
            _Memory(memory_size, task.embedding_dim, memory_warmup_steps) if memory_size else None
        )

    def loss(self, batch: Batch) -> jax.Array:
        labelled, options = (batch.embeddings, self.labels_of(batch)), self.space_options(batch)
        if self.memory:
            options["references"] = self.memory.with_(*labelled, batch.step)
        if self.miner:
            takes = inspect.signature(self.miner.part).parameters
            given = options | {"key": batch.key}
            options["pairs"] = self.miner(*labelled, **{n: given[n] for n in given if n in takes})
        return self.formula(*labelled, **options, **dict(self.options))

    def labels_of(self, batch: Batch) -> jax.Array:
        return batch.labels


class _Memory(nnx.Module):
    """Recent embeddings and labels, as variables, so that checkpoints hold them."""

    def __init__(self, size: int, dim: int, warmup_steps: int) -> None:
        empty = losses.CrossBatchMemory.empty(size, dim)
        self.embeddings, self.labels, self.filled = map(nnx.Variable, empty)
        self.warmup_steps = warmup_steps

    def with_(
        self, embeddings: jax.Array, labels: jax.Array, step: jax.Array
    ) -> losses.CrossBatchMemory:
        size, count = self.labels.shape[0], len(labels)
        require(size >= count, "loss.memory_size", size, f"at least a batch's {count} embeddings")
        # Early embeddings drift too fast to be compared with later ones.
        filled = self.filled[...] & (step >= self.warmup_steps)
        memory = losses.CrossBatchMemory(self.embeddings[...], self.labels[...], filled)
        memory = memory.add(embeddings, labels)
        self.embeddings[...], self.labels[...], self.filled[...] = memory
        return memory


class Contrastive(Pairwise):
    """Draws positives together, and pushes negatives past a margin."""

    formula = staticmethod(losses.contrastive)

    def __init__(
        self,
        task: Task,
        rngs: nnx.Rngs,
        *,
        positive_margin: NotNegative = 0.0,
        negative_margin: Positive = 1.0,
        **shared: Any,
    ) -> None:
        super().__init__(task, rngs, **shared)
        require_margins(positive_margin, negative_margin, "loss.")
        self.options = ("positive_margin", positive_margin), ("negative_margin", negative_margin)


class Triplet(Pairwise):
    """Wants each positive nearer than each negative, by a margin."""

    formula = staticmethod(losses.triplet)

    def __init__(
        self,
        task: Task,
        rngs: nnx.Rngs,
        *,
        margin: NotNegative = 0.05,
        semihard: bool = False,
        squared: bool = False,
        **shared: Any,
    ) -> None:
        super().__init__(task, rngs, **shared)
        self.options = ("margin", margin), ("semihard", semihard), ("squared", squared)


class MultiSimilarity(Pairwise):
    """Weighs each pair by its similarity, and by those of the anchor's other pairs."""

    formula = staticmethod(losses.multi_similarity)

    def __init__(
        self,
        task: Task,
        rngs: nnx.Rngs,
        *,
        alpha: Positive = 2.0,
        beta: Positive = 50.0,
        base: float = 0.5,
        **shared: Any,
    ) -> None:
        super().__init__(task, rngs, **shared)
        require_base(base, self.metric, "loss.base")
        self.options = ("alpha", alpha), ("beta", beta), ("base", base)


class Circle(Pairwise):
    """Weighs each pair by how far its cosine is from its goal."""

    formula = staticmethod(losses.circle)

    def __init__(
        self,
        task: Task,
        rngs: nnx.Rngs,
        *,
        margin: Fraction = 0.4,
        scale: Positive = 80.0,
        **shared: Any,
    ) -> None:
        super().__init__(task, rngs, **shared)
        require(self.metric == "sphere", "loss.metric", self.metric, "sphere for the circle loss")
        self.options = ("margin", margin), ("scale", scale)


class NTXent(Pairwise):
    """A softmax over each positive and all negatives. Without labels it is SimCLR, on two views."""

    formula = staticmethod(losses.ntxent)

    def __init__(
        self,
        task: Task,
        rngs: nnx.Rngs,
        *,
        temperature: Positive = 0.07,
        use_labels: bool = True,
        **shared: Any,
    ) -> None:
        super().__init__(task, rngs, **shared)
        self.options = (("temperature", temperature),)
        self.views = 1 if use_labels and task.num_classes else 2

    def labels_of(self, batch: Batch) -> jax.Array:
        if self.views == 1:
            return batch.labels
        count = len(batch.embeddings)
        first = self.memory.labels[0] + count if self.memory else 0  # Past all that it holds.
        return first + jnp.arange(count) // self.views
