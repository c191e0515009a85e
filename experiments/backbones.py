"""The pretrained backbones beside their PyTorch originals. It also writes the tests' reference."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import timm
import torch
import transformers
from PIL import Image
from reporting import ROOT, report

import hyperspace_jax as hx
from hyperspace_jax.models import weight_files

sys.path.append(str(ROOT))
from tests.formats import picture, write_image

METHOD = """
The largest difference in any feature, over the largest feature, in float32. "File" is a picture of
301 x 260 pixels through each library's own scaling, cropping and normalisation, and "logits" are
the classifier's for it. "Odd crop" is one of 304 x 260, whose crop cannot be exactly central.
"Other size" is one of 48 x 48 (56 x 56 for DINOv2) that is not resized; the ViT and DINOv2 stretch
their position embeddings for it.
"""
PIXELS = """
## From files to pixels

Our scaled and cropped pixels beside those of each library's Pillow pipeline, for pictures of 40
sizes with sides from 100 to 700. Levels run from 0 to 255. We scale only the part that is kept, so
for some tall pictures Pillow takes the two axes in the other order, and rounds differently.
"""
OTHER_SIZES = """
## Other sizes in the layout of transformers

Networks with random weights, which transformers built and saved. The measure is that of the first
table.
"""
FEATURES = """
## `cifar100_features`

Our ResNet-18 on the first 256 CIFAR-100 images at 128 pixels, beside the stored features, which
were made in PyTorch and rounded to 8 bits.
"""
DINOV2 = "facebook/dinov2-small"
RESNET = "microsoft/resnet-50"
NAMES = (
    "timm/resnet18.a1_in1k",
    "timm/resnet50.a1_in1k",
    "google/vit-base-patch16-224",
    DINOV2,
    RESNET,
)
PHOTOS = {"file": picture(260, 301), "odd crop": picture(260, 304)}
BASIC = {"layer_type": "basic", "hidden_sizes": [64, 128, 256, 512]}
LARGE = {"hidden_size": 1024, "num_attention_heads": 16, "num_hidden_layers": 24}
RANDOM = {  # The weights whose config and processor they start from, and what differs.
    "ResNet-18": (RESNET, BASIC | {"depths": [2, 2, 2, 2]}),
    "ResNet-34": (RESNET, BASIC),
    "DINOv2 base": (DINOV2, {"hidden_size": 768, "num_attention_heads": 12}),
    "DINOv2 large": (DINOV2, LARGE),
}


class Timm:
    def __init__(self, name: str) -> None:
        self.model = timm.create_model(f"hf_hub:{name}", pretrained=True).eval()
        config = timm.data.resolve_model_data_config(self.model)
        self.prepare = timm.data.create_transform(**config)
        self.mean, self.std = (torch.tensor(config[key])[:, None, None] for key in ("mean", "std"))
        self.small_side = 48

    def features(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.model.forward_head(self.model.forward_features(inputs), pre_logits=True)

    def logits(self, inputs: torch.Tensor) -> torch.Tensor | None:
        return self.model(inputs)


class Transformers:
    def __init__(self, name: str) -> None:
        self.kind = transformers.AutoConfig.from_pretrained(name).model_type
        self.model = model_class(self.kind).from_pretrained(name).eval()
        self.processor = processor_of(name)
        scaling = torch.tensor([self.processor.image_mean, self.processor.image_std])
        self.mean, self.std = scaling[..., None, None]
        self.small_side = 56 if self.kind == "dinov2" else 48

    def prepare(self, photo: Image.Image) -> torch.Tensor:
        return self.processor(photo, return_tensors="pt")["pixel_values"][0]

    def features(self, inputs: torch.Tensor) -> torch.Tensor:
        if self.kind == "vit":
            return self.model.vit(inputs, interpolate_pos_encoding=True)[0][:, 0]
        return self.model.base_model(inputs).pooler_output.flatten(1)

    def logits(self, inputs: torch.Tensor) -> torch.Tensor | None:
        return self.model(inputs).get("logits")


def model_class(kind: str) -> type:
    if kind == "dinov2":  # It comes with no classifier.
        return transformers.AutoModel
    return transformers.AutoModelForImageClassification


def processor_of(name: str) -> transformers.BaseImageProcessor:
    return transformers.AutoImageProcessor.from_pretrained(name, backend="pil")


@torch.no_grad()
def their_outputs(original: Timm | Transformers) -> dict[str, np.ndarray]:
    inputs = {kind: original.prepare(Image.fromarray(x))[None] for kind, x in PHOTOS.items()}
    small = torch.tensor(picture(original.small_side, original.small_side)).permute(2, 0, 1) / 255
    inputs["other size"] = ((small - original.mean) / original.std)[None]
    found = {kind: original.features(x) for kind, x in inputs.items()}
    if (logits := original.logits(inputs["file"])) is not None:
        found |= {"logits": logits, "label": logits.argmax(1)}
    return {kind: values.numpy() for kind, values in found.items()}


def our_outputs(name: str, side: int) -> dict[str, np.ndarray]:
    backbone, found = hx.load_backbone(name), {}
    with tempfile.TemporaryDirectory() as folder:
        for kind, pixels in PHOTOS.items():
            write_image(path := Path(folder, "photo.png"), pixels)
            found[kind] = backbone.embed([path])
    found["other size"] = hx.load_backbone(name, image_size=side).embed(picture(side, side)[None])
    if classifier := backbone._classifier:
        found["logits"] = found["file"] @ classifier["weight"].T + classifier["bias"]
    return found


def differences(ours: dict[str, np.ndarray], theirs: dict[str, np.ndarray]) -> dict[str, str]:
    errors = {k: np.abs(ours[k] - theirs[k]).max() / np.abs(theirs[k]).max() for k in ours}
    found = {kind: f"{error:.1e}" for kind, error in errors.items()}
    return found | {"logits": found.get("logits", "no classifier")}


def pixel_differences(name: str, original: Timm | Transformers) -> dict[str, str]:
    resize_crop, gaps = weight_files.find(name).resize_crop, []
    for height, width in np.random.default_rng(0).integers(100, 701, (40, 2)):
        photo = Image.fromarray(picture(height, width))
        theirs = (255 * (original.prepare(photo) * original.std + original.mean)).round()
        gaps.append(np.abs(resize_crop.apply(photo) - theirs.permute(1, 2, 0).numpy()))
    fraction, most = np.mean(np.array(gaps) > 0), np.max(gaps)
    return {"values that differ": f"{fraction:.3%}", "most levels": f"{most:.0f}"}


@torch.no_grad()
def save_random(source: str, changes: dict, folder: str) -> None:
    config = transformers.AutoConfig.from_pretrained(source, **changes)
    model = model_class(config.model_type).from_config(config)
    for values in model.state_dict().values():
        if values.ndim == 1:  # Scales, biases and statistics start alike, which would hide a swap.
            values += 0.1 * torch.rand_like(values)
    model.save_pretrained(folder)
    processor_of(source).save_pretrained(folder)


def main() -> None:
    torch.manual_seed(0)
    rows, pixel_rows, random_rows, reference = [], [], [], {}
    for name in NAMES:
        original = Timm(name) if name.startswith("timm/") else Transformers(name)
        theirs = their_outputs(original)
        reference |= {f"{name} {kind}": values for kind, values in theirs.items()}
        ours = our_outputs(name, original.small_side)
        rows.append({"weights": name, **differences(ours, theirs)})
        pixel_rows.append({"weights": name, **pixel_differences(name, original)})
    # Stored arrays stay as they are, since PyTorch's last bits depend on the machine.
    path = ROOT / "tests" / "reference" / "backbones.npz"
    np.savez(path, **reference | (dict(np.load(path)) if path.exists() else {}))

    for title, (source, changes) in RANDOM.items():
        with tempfile.TemporaryDirectory() as folder:
            save_random(source, changes, folder)
            theirs = their_outputs(original := Transformers(folder))
            ours = our_outputs(folder, original.small_side)
        random_rows.append({"network": title, **differences(ours, theirs)})

    images, stored = (hx.load_data(n)["x_train"][:256] for n in ("cifar100", "cifar100_features"))
    features = hx.load_backbone(NAMES[0], image_size=128).embed(images)
    errors = np.linalg.norm(features - stored, axis=1) / np.linalg.norm(stored, axis=1)
    row = {"mean relative error": f"{errors.mean():.2%}", "largest": f"{errors.max():.2%}"}
    versions = f"timm {timm.__version__} and transformers {transformers.__version__}"
    report(
        "Pretrained backbones beside PyTorch",
        f"The originals ran in {versions}.",
        *(METHOD, rows, PIXELS, pixel_rows, OTHER_SIZES, random_rows, FEATURES, [row]),
    )


if __name__ == "__main__":
    main()
