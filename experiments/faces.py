"""Face verification on people whom training never saw."""

import itertools
from pathlib import Path

import numpy as np
from kept_runs import SEEDS, figure, trained
from reporting import ROOT, data_file, report

METHOD = """
The ORL faces: training on people 1 to 30, and ten-fold verification on people 31 to 40, with all
450 pairs of one person and 450 seeded pairs of two. Cosines, with mirrored images. Results are mean
± standard deviation over 3 seeds. The settings were fixed beforehand and not tuned. "Untrained" is
the same network with every layer frozen. With ten people, a point or two means little.
"""
SHARED = {
    "epochs": 30,
    "batch_size": 32,
    "data.validation_fraction": 0,
    "augment.shift": 6,
    "augment.flip": True,
    "faces.flip": True,
}
NETWORKS = {
    "small CNN at 48 px": {"model.input_size": 48, "model.channels": (16, 32, 64)},
    "pretrained ResNet-18 at 64 px, last block": {
        "model.name": "resnet18",
        "model.pretrained": "timm/resnet18.a1_in1k",
        "model.input_size": 64,
        "data.image_size": 96,
        "model.projection": False,
        "model.embedding_dim": 512,
        "model.frozen": ("conv1", "bn1", "layer[123]", "layer4.0"),
        "epochs": 10,
    },
}
LOSSES = {
    "untrained": {"model.frozen": "*", "epochs": 1},
    "distarc": {},
    "arcface": {"loss.name": "arcface", "loss.scale": 16.0},
    "cross_entropy": {"loss.name": "cross_entropy"},
}


def split_people(faces: Path, folder: Path) -> dict[str, object]:
    """Links the training people into `folder`, lists the others' pairs, and returns the options."""
    people = sorted(path.name for path in faces.iterdir())
    (folder / "train").mkdir(parents=True, exist_ok=True)
    for name in people[:30]:
        if not (folder / "train" / name).exists():
            (folder / "train" / name).symlink_to(faces / name)
    images = [f"{name}/{name}_{number:04d}.png" for name in people[30:] for number in range(1, 11)]
    pairs = [(a, b, int(a[:3] == b[:3])) for a, b in itertools.combinations(images, 2)]
    shuffled = [pairs[at] for at in np.random.RandomState(0).permutation(len(pairs))]
    chosen = [pair for kind in (0, 1) for pair in [p for p in shuffled if p[2] == kind][:450]]
    lines = ["first,second,linked", *(",".join(map(str, pair)) for pair in chosen)]
    (folder / "orl.csv").write_text("\n".join(lines))
    return {"faces.verify": str(folder / "orl.csv"), "faces.images": str(faces)}


def main() -> None:
    folder, rows = ROOT / "runs" / "orl", []
    faces = split_people(data_file("orl_faces").with_suffix("").resolve(), folder)
    for network, loss in itertools.product(NETWORKS, LOSSES):
        options = SHARED | faces | NETWORKS[network] | LOSSES[loss]
        runs = [
            trained("distarc:images", "orl", folder / "train", options | {"seed": seed})
            for seed in SEEDS
        ]
        figures = {
            name: figure(runs, f"verification/orl/{name}") for name in ("accuracy", "tar@0.01")
        }
        rows.append({"network": network, "loss": loss, **figures})
    report("Face verification on ORL", METHOD, rows)


if __name__ == "__main__":
    main()
