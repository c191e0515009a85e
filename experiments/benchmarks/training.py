"""Training steps beside the same in plain PyTorch, and the whole loop beside its bare steps."""

import dataclasses
import tempfile
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from benchmarks.timing import Benchmark, Work, torch_beside_jax
from flax import nnx

import hyperspace_jax as hx
from hyperspace_jax import build
from hyperspace_jax.options import checking
from hyperspace_jax.options.table import Options
from hyperspace_jax.runs.describing import describe
from hyperspace_jax.runs.folder import RunFolder
from hyperspace_jax.runs.plan import Plan
from hyperspace_jax.runs.preparing import prepare
from hyperspace_jax.runs.resuming import run_loop
from hyperspace_jax.training.feeds import BatchIndices
from hyperspace_jax.training.stages import Stage, TrainSetup
from hyperspace_jax.training.state import copied

CNN_STEPS = 10
TINY_ROWS = 10_000
_COMPARED_STEPS = 4  # Rounding errors grow from step to step.
PLAIN = {"schedule.name": "constant", "schedule.warmup_fraction": 0, "data.standardize": "none"}


class Job(NamedTuple):
    options: Options
    plan: Plan
    setup: TrainSetup
    stages: list[Stage]


def job_on(
    recipe: str, changes: dict[str, Any], data: tuple[np.ndarray, np.ndarray], tree: Any = None
) -> Job:
    options, dataset = build.dataset(checking.check(hx.get_config(recipe, changes)), data, tree)
    plan = build.plan(options, dataset)
    return Job(options, plan, *prepare(plan, describe(plan, None)[0].manifest, None))


def job_on_noise(recipe: str, changes: dict[str, Any], shape: tuple[int, ...]) -> Job:
    random = np.random.default_rng(0)
    data = random.standard_normal(shape, np.float32), random.integers(10, size=shape[0])
    return job_on(recipe, changes, data)


def cnn_job(batch_size: int) -> Job:
    changes = PLAIN | {"loss.name": "cross_entropy", "batch_size": batch_size}
    return job_on_noise("virtual_softmax:images", changes, (12 * batch_size, 28, 28, 1))


def autoencoder_job(pairs: int) -> Job:
    changes = PLAIN | {"pairs.count": pairs, "epochs": 1, "data.validation_fraction": 0}
    changes |= {"pretrain.steps": 0, "pretrain.layerwise_steps": 0, "data.scale": 1}
    return job_on_noise("sphere_pair:mnist", changes, (6 * pairs, 784))


def feeds_of(job: Job, steps: int | None) -> list[BatchIndices]:
    """Those of the first steps, or of all, in as few dispatches as the loop would take."""
    (stage,) = job.stages
    take, left, feeds = stage.feed(0), steps or stage.last_step, []
    while left:
        count = max(count for count in stage.step_counts if count <= left)
        feeds.append(take(count))
        left -= count
    return feeds


def our_steps(make_job, steps: int | None, size: int) -> Work:
    job = make_job(size)
    (stage,), state, feeds = job.stages, job.setup.start, feeds_of(job, steps)

    def work():
        nonlocal state
        losses = []
        for fed in feeds:
            state, metrics = stage.advance(state, fed)
            losses.append((metrics["loss"], fed.steps))
        return np.concatenate([np.asarray(each)[:count] for each, count in losses])[
            :_COMPARED_STEPS
        ]

    return work


def their_steps(job: Job, steps: int | None, optimizer: Any, loss_of) -> Work:
    """PyTorch also keeps the data on its device, and gathers our batches there."""
    torch, feeds = torch_beside_jax(), feeds_of(job, steps)
    clip_norm = job.options.optimizer.clip_norm
    tables = {name: torch.tensor(np.array(table)) for name, table in feeds[0].tables.items()}
    picks = [
        {name: torch.tensor(at[step]).long() for name, at in fed.positions.items()}
        for fed in feeds
        for step in range(fed.steps)
    ]
    parameters = [each for group in optimizer.param_groups for each in group["params"]]

    def work():
        losses = []
        for positions in picks:
            loss = loss_of(**{name: tables[name][at] for name, at in positions.items()})
            optimizer.zero_grad()
            loss.backward()
            if clip_norm:
                torch.nn.utils.clip_grad_norm_(parameters, clip_norm)
            optimizer.step()
            losses.append(loss.detach())
        return torch.stack(losses[:_COMPARED_STEPS])

    return work


def their_adam(job: Job, *modules: Any) -> Any:
    parameters = [each for module in modules for each in module.parameters()]
    rate = job.options.optimizer.learning_rate
    return torch_beside_jax().optim.AdamW(parameters, rate, weight_decay=0, fused=True)


def their_linear(weights: np.ndarray, bias: np.ndarray) -> Any:
    torch = torch_beside_jax()
    layer = torch.nn.Linear(*weights.shape[::-1])
    layer.weight.data = torch.tensor(np.array(weights, order="C"))
    layer.bias.data = torch.tensor(np.array(bias))
    return layer


def their_mlp(ours: Any) -> Any:
    nn = torch_beside_jax().nn
    dense = [their_linear(a.kernel[...].T, a.bias[...]) for a in (*ours.hidden, ours.output)]
    return nn.Sequential(*[part for layer in dense for part in (layer, nn.ReLU(inplace=True))][:-1])


def their_cnn(batch_size: int) -> Work:
    torch, job = torch_beside_jax(), cnn_job(batch_size)
    nn, learner, layers = torch.nn, job.setup.learner_at(job.setup.start), []
    for block in learner.encoder.backbone.blocks:
        kernel = np.array(block.conv.kernel[...]).transpose(3, 2, 0, 1)
        conv = nn.Conv2d(kernel.shape[1], len(kernel), 3, padding=1, bias=False)
        conv.weight.data = torch.tensor(kernel.copy())
        layers += [conv, nn.MaxPool2d(2), nn.BatchNorm2d(len(kernel)), nn.ReLU(inplace=True)]
    blocks = nn.Sequential(*layers).to(memory_format=torch.channels_last)
    head = their_mlp(learner.encoder.backbone.head).append(their_linear(*learner.objective.head()))

    def loss_of(inputs, labels):
        maps = blocks(inputs.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return nn.functional.cross_entropy(head(maps.flatten(1)), labels.long())

    return their_steps(job, CNN_STEPS, their_adam(job, blocks, head), loss_of)


class UsersNet(nnx.Module):
    """The network of pytorch-metric-learning's MNIST example, as a user of Flax writes it."""

    def __init__(self, task: hx.Task, rngs: nnx.Rngs) -> None:
        self.conv1 = nnx.Conv(1, 32, (3, 3), padding="VALID", rngs=rngs)
        self.conv2 = nnx.Conv(32, 64, (3, 3), padding="VALID", rngs=rngs)
        self.output = nnx.Linear(9216, 128, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        x = nnx.relu(self.conv2(nnx.relu(self.conv1(x))))
        return self.output(nnx.max_pool(x, (2, 2), (2, 2)).reshape(len(x), -1))


def example_job(is_users: bool, batch_size: int) -> Job:
    hx.register_model("users_net", UsersNet)
    changes = PLAIN | {"loss.name": "cross_entropy", "batch_size": batch_size}
    changes |= {"model.name": "users_net"} if is_users else {"model.dropout": 0}
    changes |= {"optimizer.learning_rate": 1e-4, "evaluation.extra": ()}
    return job_on_noise("metric_learning:mnist_triplet", changes, (4 * batch_size, 28, 28, 1))


def their_example(is_users: bool, batch_size: int) -> Work:
    torch, job = torch_beside_jax(), example_job(is_users, batch_size)
    nn, learner, layers = torch.nn, job.setup.learner_at(job.setup.start), []
    ours = getattr(learner.encoder.backbone, "module", learner.encoder.backbone)
    for own in (ours.conv1, ours.conv2):
        kernel = np.array(own.kernel[...]).transpose(3, 2, 0, 1)
        conv = nn.Conv2d(kernel.shape[1], len(kernel), 3)
        conv.weight.data, conv.bias.data = torch.tensor(kernel.copy()), torch.zeros(len(kernel))
        layers += [conv, nn.ReLU(inplace=True)]
    blocks = nn.Sequential(*layers, nn.MaxPool2d(2)).to(memory_format=torch.channels_last)
    output = their_linear(ours.output.kernel[...].T, ours.output.bias[...])
    head = nn.Sequential(output, their_linear(*learner.objective.head()))

    def loss_of(inputs, labels):
        maps = blocks(inputs.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return nn.functional.cross_entropy(head(maps.flatten(1)), labels.long())

    return their_steps(job, _COMPARED_STEPS, their_adam(job, blocks, head), loss_of)


def example(is_users: bool) -> Benchmark:
    return Benchmark(
        title="The MNIST example's steps, "
        + ("as a user writes it" if is_users else "by our recipe"),
        method="Two convolutions of 32 and 64 channels, pooling and a dense layer, with "
        "cross-entropy and no dropout. PyTorch is set up as for the small CNN.",
        ours=partial(our_steps, partial(example_job, is_users), _COMPARED_STEPS),
        peers={"PyTorch": partial(their_example, is_users)},
        unit="images a batch",
        sizes=(256,),
        targets={256: 0.75 if is_users else 1},
        tolerance=1e-2,
    )


def their_autoencoder(pairs: int) -> Work:
    torch, job = torch_beside_jax(), autoencoder_job(pairs)
    learner, functional = job.setup.learner_at(job.setup.start), torch.nn.functional
    encoder, decoder = map(their_mlp, (learner.encoder.backbone, learner.objective.decoder))

    def loss_of(inputs, linked):
        embeddings = functional.normalize(encoder(inputs), dim=-1)
        cosines = (embeddings[:, 0] * embeddings[:, 1]).sum(dim=1)
        agreement = torch.where(linked, (1 + cosines) / 2, 1 - cosines.relu() ** 2)
        error = functional.mse_loss(decoder(embeddings[:, 2:]), inputs[:, 2:])
        return -agreement.clamp(min=1e-10).log().mean() + 0.02 * error

    return their_steps(job, None, their_adam(job, encoder, decoder), loss_of)


def image_job(rows: int) -> Job:
    random = np.random.default_rng(0)
    data = random.integers(0, 256, (rows, 28, 28, 1), np.uint8), random.integers(10, size=rows)
    return job_on("distarc:images", {"epochs": 1}, data)


def tiny_job(epochs: int, on_device: bool | None = None) -> Job:
    changes = {"model.hidden": (32,), "model.embedding_dim": 16, "model.dropout": 0}
    changes |= {"batch_size": 32, "num_devices": 1, "epochs": epochs, "data.on_device": on_device}
    return job_on_noise(
        "distarc:vectors", changes | {"loss.name": "cross_entropy"}, (TINY_ROWS, 16)
    )


def whole_loop(make_job, size: int) -> Work:
    job = make_job(size)

    def work():
        with tempfile.TemporaryDirectory() as workdir:
            fresh = dataclasses.replace(job.setup, start=copied(job.setup.start))
            return run_loop(job.plan, fresh, job.stages, RunFolder(Path(workdir)))[0].step

    return work


def bare_steps(rows: int) -> Work:
    job = image_job(rows)
    (stage,) = job.stages
    fed = jax.device_put(stage.feed(0)(1))

    def work():
        state = copied(job.setup.start)
        for _ in range(stage.last_step):
            state, _ = stage.advance(state, fed)
        return state.step

    return work


def bare_scan(epochs: int) -> Work:
    job = tiny_job(epochs, on_device=False)
    (stage,) = job.stages
    take = stage.feed(0)
    batches = jax.tree.map(lambda *each: jnp.stack(each), *(take(1) for _ in range(256)))

    def step(state, at):
        state, metrics = stage.advance(state, jax.tree.map(lambda each: each[at % 256], batches))
        return state, metrics["loss"]

    scanned = jax.jit(lambda state: jax.lax.scan(step, state, jnp.arange(stage.last_step)))
    return lambda: scanned(job.setup.start)[0].step


BENCHMARKS = {
    "autoencoder": Benchmark(
        title="An epoch of SpherePair's autoencoder",
        method="The paper's network on 784 features, with six examples for each pair, 256 pairs a "
        "batch, clipping and Adam. PyTorch gets our weights and batches, and its fused Adam. The "
        "first four losses are compared.",
        ours=partial(our_steps, autoencoder_job, None),
        peers={"PyTorch": their_autoencoder},
        unit="pairs",
        sizes=(1024, 10_240),
        targets={10_240: 1.2},
        tolerance=1e-2,
    ),
    "cnn": Benchmark(
        title="Ten steps of the small CNN",
        method="The `images` recipes' network on 28 x 28 pixels, with cross-entropy and Adam. "
        "PyTorch is set up and compared as for the autoencoder, with channels last.",
        ours=partial(our_steps, cnn_job, CNN_STEPS),
        peers={"PyTorch": their_cnn},
        unit="images a batch",
        sizes=(128, 1280),
        targets={128: 0.9},
        tolerance=1e-2,
    ),
    "users_cnn": example(is_users=True),
    "example_cnn": example(is_users=False),
    "loop": Benchmark(
        title="The whole loop",
        method="An epoch of `distarc:images`, with shuffling, the data's transfer, the progress "
        "bar, the log, validation on a tenth of the examples, and two checkpoints. The bare step "
        "reuses one batch's positions, which are already on the device.",
        ours=partial(whole_loop, image_job),
        peers={"its bare step": bare_steps},
        unit="images",
        sizes=(6000, 60_000),
        targets={60_000: 0.9},
        tolerance=None,
    ),
    "tiny_loop": Benchmark(
        title="The whole loop on a tiny MLP",
        method="A 16-32-16 MLP with cross-entropy and Adam at batch 32, so that a step takes "
        "microseconds, as larger ones do on a GPU. The loop is timed as above on 10,000 examples, "
        "and validates after each epoch of 282 steps. The yardstick is one `scan` of as many "
        "steps, over batches that are ready on the device.",
        ours=partial(whole_loop, tiny_job),
        peers={"a bare scan": bare_scan},
        unit="epochs",
        sizes=(30, 300),
        targets={300: 0.5},
        tolerance=None,
    ),
}
