"""The pretrained backbones beside their PyTorch originals. It also writes the tests' reference."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import timm
import torch
import transformers
from PIL import Image
from reporting import ROOT, data_file, report

import hyperspace_jax as hx

sys.path.append(str(ROOT))
from tests.formats import picture

METHOD = """
The largest difference in any feature, over the largest feature, in float32. "File" is a picture of
301 x 260 pixels through each library's own scaling, cropping and normalisation. "Other size" is one
of 48 x 48 that is not resized; the ViT stretches its position embeddings for it.
"""
FEATURES = """
## `cifar100_features`

Our ResNet-18 on the first 256 CIFAR-100 images at 128 pixels, beside the stored features, which
were made in PyTorch and rounded to 8 bits.
"""
NAMES = ("timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k", "google/vit-base-patch16-224")


@torch.no_grad()
def original(name: str, photo: Image.Image, small: np.ndarray) -> dict[str, np.ndarray]:
    pixels = torch.tensor(small).permute(2, 0, 1)[None] / 255
    if name.startswith("timm/"):
        model = timm.create_model(f"hf_hub:{name}", pretrained=True).eval()
        config = timm.data.resolve_model_data_config(model)
        mean, deviation = (torch.tensor(config[key])[:, None, None] for key in ("mean", "std"))
        inputs = timm.data.create_transform(**config)(photo)[None], (pixels - mean) / deviation
        features = [model.forward_head(model.forward_features(x), pre_logits=True) for x in inputs]
        logits = model(inputs[0])
    else:
        model = transformers.ViTForImageClassification.from_pretrained(name).eval()
        prepare = transformers.ViTImageProcessorPil.from_pretrained(name)
        inputs = prepare(photo, return_tensors="pt")["pixel_values"], 2 * pixels - 1
        features = [model.vit(x, interpolate_pos_encoding=True)[0][:, 0] for x in inputs]
        logits = model(inputs[0]).logits
    found = {"file": features[0], "other size": features[1], "label": logits.argmax(1)}
    return {kind: values.numpy() for kind, values in found.items()}


def main() -> None:
    photo, small, rows, reference = Image.fromarray(picture(260, 301)), picture(48, 48), [], {}
    for name in NAMES:
        theirs = original(name, photo, small)
        reference |= {f"{name} {kind}": values for kind, values in theirs.items()}
        with tempfile.TemporaryDirectory() as folder:
            photo.save(path := Path(folder, "photo.png"))
            ours = {"file": hx.load_backbone(name).embed([path])}
        ours["other size"] = hx.load_backbone(name, image_size=48).embed(small[None])
        errors = {k: np.abs(ours[k] - theirs[k]).max() / np.abs(theirs[k]).max() for k in ours}
        rows.append({"weights": name, **{kind: f"{error:.1e}" for kind, error in errors.items()}})
    np.savez(ROOT / "tests" / "reference" / "backbones.npz", **reference)

    images, stored = (
        np.load(data_file(n))["x_train"][:256] for n in ("cifar100", "cifar100_features")
    )
    features = hx.load_backbone(NAMES[0], image_size=128).embed(images)
    errors = np.linalg.norm(features - stored, axis=1) / np.linalg.norm(stored, axis=1)
    row = {"mean relative error": f"{errors.mean():.2%}", "largest": f"{errors.max():.2%}"}
    report("Pretrained backbones beside PyTorch", METHOD, rows, FEATURES, [row])


if __name__ == "__main__":
    main()
