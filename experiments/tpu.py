"""Each paper's largest recipe, compiled for TPU v5e pods. It needs `jax[tpu]`, and no TPU."""

from reporting import ROOT, report

import hyperspace_jax as hx
from hyperspace_jax.io import files
from hyperspace_jax.sweeps import sweep_plan
from hyperspace_jax.workflows import dry_run

METHOD = """
**Compiled, not run.** Each row is `hyperspace dry-run` for one training step, and its results are
the TPU compiler's. A v5e chip has 16 GiB. "State" is the weights and the optimiser's arrays on one
chip. A collective's size is that of its results on one chip. Networks are in float32.
"""
PAPERS = """
## Each paper's largest recipe

At the recipe's own batch size, or one example per chip where that is more. SpherePair's inputs have
2,000 features.
"""
MANY_CLASSES = """
## Thirty million classes

`distarc:ms1mv2` (iResNet-50, 512 dimensions, SGD with momentum) with 30,000,000 classes, a batch of
4,096, `head.shards` equal to the chips, and `head.sample_fraction=0.1`.
"""
TOPOLOGIES = {8: "v5e:2x4", 64: "v5e:8x8", 256: "v5e:16x16"}
LARGEST = {
    "distarc:ms1mv2": {},
    "virtual_softmax:faces": {},
    "hypstructure:imagenet100": {},
    "sphere_pair:rcv1_10": {"input_shape": (2000,)},
    "hac_ood:cifar100_resnet50_supcon": {},
}


def compiled(recipe: str, chips: int, options: dict, **sizes: object) -> dict[str, object]:
    """Kept in `runs/`, since each takes minutes."""
    asked = {"recipe": recipe, "chips": chips, **options, **sizes}
    kept = ROOT / "runs" / "tpu" / f"{sweep_plan.folder_name(asked)}.json"
    if not kept.exists():
        config = hx.get_config(recipe, options)
        cells = dry_run.dry_run(config, TOPOLOGIES[chips], **sizes).cells()
        files.make_folder(kept.parent)
        files.write_json(kept, {"recipe": recipe, "batch": config.batch_size, **cells})
        print(asked, cells, flush=True)
    return files.read_json(kept)


def main() -> None:
    sampled = {"batch_size": 4096, "head.sample_fraction": 0.1}
    many = [
        compiled("distarc:ms1mv2", chips, sampled | {"head.shards": chips}, classes=30_000_000)
        for chips in TOPOLOGIES
    ]
    papers = [
        compiled(name, chips, {"batch_size": max(chips, hx.get_config(name).batch_size)}, **sizes)
        for name, sizes in LARGEST.items()
        for chips in TOPOLOGIES
    ]
    report("What fits on a TPU pod", METHOD, PAPERS, papers, MANY_CLASSES, many)


if __name__ == "__main__":
    main()
