"""What XLA's H100 compiler makes of the losses and the recipes. It needs the `cuda` extra."""

import re
from collections import Counter
from functools import partial

import jax
from benchmarks import blocked
from reporting import report

import hyperspace_jax as hx
from hyperspace_jax.build import abstract
from hyperspace_jax.distributed import meshes
from hyperspace_jax.options import checking
from hyperspace_jax.workflows import dry_run, topologies

METHOD = """
**Compiled, not run.** But for the gradient cosines, every result here is read from a compiled
program, and none is a timing. With no card, the compiler tunes nothing, and may choose other
kernels and workspaces than it would on one.
"""
LOSSES = """
## Losses

The loss and its gradients at 4,096 x 512 and a million classes, and SupCon at 65,536 x 128, on
float32 inputs. Memory is the compiler's temporary memory, with `precision` at float32 and then at
bfloat16. It leaves out the inputs and the gradients, and the target is 1.5 GB. The products are
those of the H100's program with bfloat16. The cosine is between the two precisions' gradients, and
the lesser of the embeddings' and the weights'. It is computed on the CPU with a quarter of the
examples and classes, which still takes blocks, and the target is 0.999.
"""
RECIPES = """
## Each paper's CIFAR-100 recipe

Each row is `hyperspace dry-run --config RECIPE --topology h100:N`, at the recipe's own batch size.
A dry run gives all matrix products to cuBLAS. SpherePair's inputs have 512 features. JAX takes
59.33 GiB of a card by default, and CIFAR-100's training images add 0.13 GiB to each.
"""
TRAFFIC = """
## ResNet-18's memory traffic

One step of `hac_ood:cifar100_resnet18` at batch 512, in bfloat16. Traffic is the sum of each
kernel's operands and results, with no allowance for caches. The target is 9 GB.
"""
REASON = """
The target is out of reach while cuDNN's convolutions are kernels of their own. The network's 20
batch norms see 0.63 GB of maps. Each must read its maps for their statistics, read and write them
to normalise, read them and their gradient for the backward sums, and read both again to write the
next gradient. Those eight passes are 5.0 GB. With the convolutions that is 9 GB already, before the
residual sums and the optimiser. Less would need kernels that fuse batch norm into the convolutions.
"""
CIFAR = {
    "distarc:cifar100_resnet50": {},
    "distarc:cifar100_vit": {},
    "virtual_softmax:cifar100": {},
    "hypstructure:cifar100": {},
    "sphere_pair:cifar100_20": {"input_shape": (512,)},
    "hac_ood:cifar100_resnet18": {},
    "hac_ood:cifar100_resnet50_supcon": {},
}
_INSTRUCTION = re.compile(r"^ +(?:ROOT )?%(\S+) = (.+?) ([a-z-]+)\((.*)$", re.M)
_FREE = ("parameter", "constant", "tuple", "get-tuple-element", "bitcast")


def traffic(program: str) -> Counter[str]:
    """The bytes of a program that has no loop, by whether they are a convolution's."""
    instructions, found = _INSTRUCTION.findall(program[program.index("\nENTRY ") :]), Counter()
    sizes = {name: dry_run.bytes_of(shapes) for name, shapes, _, _ in instructions}
    for name, _, kind, rest in instructions:
        operands = re.findall(r"%([\w.-]+)", rest.partition(")")[0])
        moved = (sizes[name] + sum(sizes[each] for each in operands)) * (kind not in _FREE)
        found["convolutions" if "cudnn$conv" in rest else "the rest"] += moved
    return found


def factor_types(program: str) -> str:
    instructions = _INSTRUCTION.findall(program)
    types = {name: shapes.partition("[")[0] for name, shapes, _, _ in instructions}
    products = (rest for _, _, kind, rest in instructions if kind == "dot" or "__cublas" in rest)
    factors = (re.findall(r"%([\w.-]+)", rest)[:2] for rest in products)
    return ", ".join(sorted({types[name] for pair in factors for name in pair}))


def loss_row(name: str, card: jax.Device) -> dict[str, str]:
    shapes, row = jax.eval_shape(partial(blocked.inputs, name)), {"loss": name}
    for title, device in (("CPU", jax.devices()[0]), ("H100", card)):
        place = jax.sharding.SingleDeviceSharding(device)
        placed = [jax.ShapeDtypeStruct(each.shape, each.dtype, sharding=place) for each in shapes]
        both = [
            blocked.with_gradients(name, p).lower(*placed).compile() for p in blocked.PRECISIONS
        ]
        sizes = (each.memory_analysis().temp_size_in_bytes / 1e9 for each in both)
        row[f"memory, {title}"] = "{:.2f} and {:.2f} GB".format(*sizes)
    row["products"] = factor_types(both[-1].as_text())
    return row | {"gradient cosine": f"{blocked.gradient_cosine(name, shrink=4):.6f}"}


def recipe_row(name: str, cards: int) -> dict[str, object]:
    config = hx.get_config(name)
    cells = dry_run.dry_run(config, f"h100:{cards}", **CIFAR[name]).cells()
    shown = {
        key: cells[key] for key in ("chips", "memory per chip", "of which state", "collectives")
    }
    return {"recipe": name, "batch": config.batch_size, "type": config.compute_dtype, **shown}


def traffic_row(card: jax.Device) -> dict[str, str]:
    config = hx.get_config(
        "hac_ood:cifar100_resnet18", {"batch_size": 512, "data.on_device": False}
    )
    step = abstract.traced(checking.check(config), meshes.mesh_of([card], 1))
    found = traffic(step.lower().compile().as_text())
    return {name: f"{size / 1e9:.1f} GB" for name, size in [("all", found.total()), *found.items()]}


def main() -> None:
    (card,) = topologies.named("h100:1").devices
    step = [traffic_row(card)]
    recipes = [recipe_row(name, cards) for name in CIFAR for cards in (1, 8)]
    losses = [loss_row(name, card) for name in blocked.LOSSES]
    report("Compiled for an H100", METHOD, LOSSES, losses, RECIPES, recipes, TRAFFIC, step, REASON)


if __name__ == "__main__":
    main()
