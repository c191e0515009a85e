"""Training steps beside the same in plain PyTorch, and the whole loop beside its bare step."""

import dataclasses
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from benchmarks.contests import Contest, Work, torch_beside_jax

import hyperspace_jax as hx
from hyperspace_jax.training import options, trainer
from hyperspace_jax.training.folder import RunFolder
from hyperspace_jax.training.job import Job, prepare

CNN_STEPS = 10
_COMPARED_STEPS = 4  # Rounding errors grow from step to step.
_PLAIN = {"schedule.name": "constant", "schedule.warmup_fraction": 0, "data.standardize": "none"}


def job_on(recipe: str, changes: dict[str, Any], data: tuple[np.ndarray, np.ndarray]) -> Job:
    return prepare(*trainer.load(options.resolve(hx.get_config(recipe, changes)), data))


def job_on_noise(recipe: str, changes: dict[str, Any], shape: tuple[int, ...]) -> Job:
    random = np.random.default_rng(0)
    data = random.standard_normal(shape, np.float32), random.integers(10, size=shape[0])
    return job_on(recipe, changes, data)


def cnn_job(batch_size: int) -> Job:
    changes = _PLAIN | {"loss.name": "cross_entropy", "batch_size": batch_size}
    return job_on_noise("virtual_softmax:images", changes, (12 * batch_size, 28, 28, 1))


def autoencoder_job(pairs: int) -> Job:
    changes = _PLAIN | {"pairs.count": pairs, "epochs": 1, "data.validation_fraction": 0}
    changes |= {"pretrain.steps": 0, "pretrain.layerwise_steps": 0}
    return job_on_noise("sphere_pair:mnist", changes, (6 * pairs, 784))


def our_steps(make_job, steps: int | None, size: int) -> Work:
    job = make_job(size)
    (stage,), state = job.stages, job.start

    def work():
        nonlocal state
        losses = []
        for step in range(steps or stage.last_step):
            batch = jax.device_put(stage.batches(step), stage.batch_sharding)
            state, metrics = stage.train_step(state, batch)
            losses.append(metrics["loss"])
        jax.block_until_ready(state)
        return losses[:_COMPARED_STEPS]

    return work


def their_steps(job: Job, steps: int | None, parameters: list, loss_of) -> Work:
    torch, (stage,), settings = torch_beside_jax(), job.stages, job.settings
    optimizer = torch.optim.AdamW(
        parameters, settings["optimizer.learning_rate"], weight_decay=0, fused=True
    )

    def work():
        losses = []
        for step in range(steps or stage.last_step):
            loss = loss_of(**jax.tree.map(torch.as_tensor, stage.batches(step)))
            optimizer.zero_grad()
            loss.backward()
            if settings["optimizer.clip_norm"]:
                torch.nn.utils.clip_grad_norm_(parameters, settings["optimizer.clip_norm"])
            optimizer.step()
            losses.append(loss.detach())
        return losses[:_COMPARED_STEPS]

    return work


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
    nn, learner, layers = torch.nn, job.learner_at(job.start), []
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

    return their_steps(job, CNN_STEPS, [*blocks.parameters(), *head.parameters()], loss_of)


def their_autoencoder(pairs: int) -> Work:
    torch, job = torch_beside_jax(), autoencoder_job(pairs)
    learner, functional = job.learner_at(job.start), torch.nn.functional
    encoder, decoder = map(their_mlp, (learner.encoder.backbone, learner.objective.decoder))

    def loss_of(inputs, linked):
        embeddings = functional.normalize(encoder(inputs), dim=-1)
        cosines = (embeddings[:, 0] * embeddings[:, 1]).sum(dim=1)
        agreement = torch.where(linked, (1 + cosines) / 2, 1 - cosines.relu() ** 2)
        error = functional.mse_loss(decoder(embeddings[:, 2:]), inputs[:, 2:])
        return -agreement.clamp(min=1e-10).log().mean() + 0.02 * error

    return their_steps(job, None, [*encoder.parameters(), *decoder.parameters()], loss_of)


def loop_job(rows: int) -> tuple[Job, Any]:
    random = np.random.default_rng(0)
    data = random.integers(0, 256, (rows, 28, 28, 1), np.uint8), random.integers(10, size=rows)
    job = job_on("distarc:images", {"epochs": 1}, data)
    return job, partial(jax.tree.map, lambda array: array.copy(), job.start)


def whole_loop(rows: int) -> Work:
    job, fresh_state = loop_job(rows)

    def work():
        with tempfile.TemporaryDirectory() as workdir:
            fresh = dataclasses.replace(job, start=fresh_state())
            return trainer.fit(fresh, RunFolder(Path(workdir))).step

    return work


def bare_steps(rows: int) -> Work:
    job, fresh_state = loop_job(rows)
    (stage,) = job.stages
    batch = jax.device_put(stage.batches(0), stage.batch_sharding)

    def work():
        state = fresh_state()
        for _ in range(stage.last_step):
            state, _ = stage.train_step(state, batch)
        return state.step

    return work


CONTESTS = {
    "autoencoder": Contest(
        title="An epoch of SpherePair's autoencoder",
        method="The paper's network on 784 features, with six rows for each pair, 256 pairs a "
        "batch, clipping and Adam. PyTorch gets our weights and batches, and its fused Adam. The "
        "first four losses are compared.",
        ours=partial(our_steps, autoencoder_job, None),
        peers={"PyTorch": their_autoencoder},
        unit="pairs",
        sizes=(1024, 10_240),
        targets={10_240: 1.2},
        tolerance=1e-2,
    ),
    "cnn": Contest(
        title="Ten steps of the small CNN",
        method="The `images` recipes' network on 28 x 28 pixels, with cross-entropy and Adam. "
        "PyTorch is set up and compared as for the autoencoder, with channels last.",
        ours=partial(our_steps, cnn_job, CNN_STEPS),
        peers={"PyTorch": their_cnn},
        unit="rows a batch",
        sizes=(128, 1280),
        targets={128: 0.8},
        tolerance=1e-2,
    ),
    "loop": Contest(
        title="The whole loop",
        method="An epoch of `distarc:images`, with shuffling, transfer, the progress bar, the log, "
        "validation on a tenth of the rows, and two checkpoints. The bare step reuses one batch "
        "that is already on the device.",
        ours=whole_loop,
        peers={"its bare step": bare_steps},
        unit="images",
        sizes=(6000, 60_000),
        targets={60_000: 0.9},
        tolerance=None,
    ),
}
