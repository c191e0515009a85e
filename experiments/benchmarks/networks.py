"""ResNet-18's and HypStructure's steps in bfloat16, beside the same in PyTorch."""

from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from benchmarks.timing import Benchmark, Work, torch_beside_jax
from benchmarks.training import PLAIN, Job, job_on, our_steps, their_linear, their_steps

import hyperspace_jax as hx
from hyperspace_jax.losses.prototypes import tree_distances
from hyperspace_jax.models.resnet import STAGES
from hyperspace_jax.trees.layout import layout

STEPS, CLASSES = 20, 100
TREE = hx.LabelTree.from_paths([f"group {j // 5}/{j}" for j in range(CLASSES)], range(CLASSES))
# Neither side augments, and the rate is low, so that their losses can be compared.
_COMPARABLE = PLAIN | {"ood.detectors": (), "ood.sets": (), "optimizer.learning_rate": 1e-3}
_COMPARABLE |= {"augment.shift": 0, "augment.flip": False, "augment.crop_area": None}
_COMPARABLE |= {"augment.color": (), "augment.gray_fraction": 0, "num_devices": 1}


def steps_for(batch_size: int) -> int:
    return STEPS if batch_size >= 64 else 2  # A small batch is for trying the script on a CPU.


def job_for(recipe: str, tree: hx.LabelTree | None, batch_size: int) -> Job:
    rows, random = max(4 * batch_size, 2 * CLASSES), np.random.default_rng(0)
    data = random.standard_normal((rows, 32, 32, 3), np.float32), np.arange(rows) % CLASSES
    return job_on(recipe, _COMPARABLE | {"batch_size": batch_size}, data, tree)


resnet_job = partial(job_for, "hac_ood:cifar100_resnet18", None)
hypstructure_job = partial(job_for, "hypstructure:cifar100", TREE)


def ours(make_job, batch_size: int) -> Work:
    return our_steps(make_job, steps_for(batch_size), batch_size)


def their_resnet(ours: Any) -> Any:
    """With our weights. It takes images with their colours last, and gives float32 features."""
    torch = torch_beside_jax()
    nn = torch.nn

    def normed(conv: Any) -> Any:
        kernel = np.array(conv.kernel[...]).transpose(3, 2, 0, 1)
        outputs, inputs, side, _ = kernel.shape
        layer = nn.Conv2d(inputs, outputs, side, conv.strides, side // 2, bias=False)
        layer.weight.data = torch.tensor(kernel.copy())
        return nn.Sequential(layer, nn.BatchNorm2d(outputs))

    class Block(nn.Module):
        def __init__(self, block: Any) -> None:
            super().__init__()
            self.branch = nn.Sequential(normed(block.conv1), nn.ReLU(), normed(block.conv2))
            self.across = normed(block.downsample[0]) if len(block.downsample) else nn.Identity()

        def forward(self, maps):
            return (self.branch(maps) + self.across(maps)).relu()

    class Network(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            blocks = [Block(block) for name in STAGES for block in getattr(ours, name)]
            self.layers = nn.Sequential(normed(ours.conv1), nn.ReLU(), *blocks)

        def forward(self, images):
            with torch.autocast(images.device.type, torch.bfloat16):
                return self.layers(images.permute(0, 3, 1, 2)).mean(dim=(2, 3)).float()

    torch.backends.cudnn.benchmark = True
    return Network().to(memory_format=torch.channels_last)


def their_sgd(job: Job, *modules: Any) -> Any:
    parameters = [each for module in modules for each in module.parameters()]
    decay, rate = (job.options.flat[f"optimizer.{n}"] for n in ("weight_decay", "learning_rate"))
    groups = [
        {"params": [each for each in parameters if each.ndim > 1], "weight_decay": decay},
        {"params": [each for each in parameters if each.ndim == 1]},
    ]
    return torch_beside_jax().optim.SGD(groups, rate, momentum=0.9, fused=True)


def their_resnet18(batch_size: int) -> Work:
    torch, job = torch_beside_jax(), resnet_job(batch_size)
    learner = job.setup.learner_at(job.setup.start)
    network, head = their_resnet(learner.encoder.backbone), their_linear(*learner.objective.head())

    @torch.compile
    def loss_of(inputs, labels):
        return torch.nn.functional.cross_entropy(head(network(inputs)), labels.long())

    return their_steps(job, steps_for(batch_size), their_sgd(job, network, head), loss_of)


def their_hypstructure(batch_size: int) -> Work:
    torch, job = torch_beside_jax(), hypstructure_job(batch_size)
    learner, settings = job.setup.learner_at(job.setup.start), job.options.flat
    network, supcon = their_resnet(learner.encoder.backbone), learner.objective
    hidden, output = (
        their_linear(a.kernel[...].T, a.bias[...]) for a in (supcon.hidden, supcon.output)
    )
    nodes, ancestors = jnp.arange(len(TREE.names)), layout(TREE).ancestors[list(TREE.class_nodes)]
    in_tree = torch.tensor(np.array(tree_distances(TREE, nodes, nodes, "float32")))
    is_below = torch.tensor((ancestors[..., None] == np.array(nodes)).any(axis=1)).float()

    def contrast(embeddings, labels):
        unit = torch.nn.functional.normalize(output(hidden(embeddings).relu()))
        logits, own = unit @ unit.T / supcon.temperature, torch.eye(len(unit), dtype=torch.bool)
        positive = (labels[:, None] == labels) & ~own
        pulled = (logits * positive).sum(dim=1) / positive.sum(dim=1)
        return (logits.masked_fill(own, -torch.inf).logsumexp(dim=1) - pulled).mean()

    def midpoints(weights, embeddings):
        """On the hyperboloid, where an Einstein midpoint is a normalised sum."""
        lengths = embeddings.norm(dim=1, keepdim=True)
        radii = 2 * lengths.clamp(max=settings["tree.max_norm"])
        sums = weights @ torch.cat([radii.cosh(), radii.sinh() * embeddings / lengths], dim=1)
        squares = sums[:, :1] ** 2 - (sums[:, 1:] ** 2).sum(dim=1, keepdim=True)
        return sums / squares.clamp(min=1e-6).sqrt()

    def loss_of(inputs, labels):
        embeddings, members = network(inputs), is_below[labels.long()].T
        points = midpoints(members.double(), embeddings.double())
        inner = points[:, :1] * points[:, 0] - points[:, 1:] @ points[:, 1:].T
        filled = members.any(dim=1)
        counted = (filled[:, None] & filled).triu(1).flatten().double()
        both = torch.stack([in_tree, inner.clamp(min=1 + 1e-9).acosh()]).flatten(1)
        centred = (both - (both * counted).sum(dim=1, keepdim=True) / counted.sum()) * counted
        cpcc = torch.nn.functional.cosine_similarity(*centred, dim=0)
        root = midpoints(torch.ones(1, len(labels)).double(), embeddings.double())[0]
        center = root[1:].norm() / (1 + root[0])
        terms = settings["tree_loss.cpcc_weight"] * (1 - cpcc)
        return contrast(embeddings, labels) + terms + settings["tree_loss.center_weight"] * center

    optimizer = their_sgd(job, network, hidden, output)
    return their_steps(job, steps_for(batch_size), optimizer, loss_of)


BENCHMARKS = {
    "resnet18": Benchmark(
        title="ResNet-18's steps",
        method="`hac_ood:cifar100_resnet18` in bfloat16, with no augmentation. PyTorch has our "
        "weights and batches on its device, channels last, autocast and fused SGD. The first "
        "losses are compared.",
        ours=partial(ours, resnet_job),
        peers={"torch.compile": their_resnet18},
        unit="images a batch",
        sizes=(512,),
        targets={512: 1},
        tolerance=3e-2,
    ),
    "hypstructure": Benchmark(
        title="HypStructure's steps",
        method="`hypstructure:cifar100`, with ResNet-34 and two views of each image, set up as "
        "ResNet-18 is. PyTorch is not compiled, has no probe, and takes the tree terms in float64.",
        ours=partial(ours, hypstructure_job),
        peers={"PyTorch": their_hypstructure},
        unit="images a batch",
        sizes=(512,),
        targets={},
        tolerance=3e-2,
    ),
}
