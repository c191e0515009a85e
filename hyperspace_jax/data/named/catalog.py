"""What each named data set holds, where it comes from, and under which licence."""

from typing import NamedTuple


class NamedSet(NamedTuple):
    file: str
    content: str
    source: str  # What is fetched.
    licence: str
    maker: str  # A function in `making`.
    needs: tuple[str, ...] = ()


_CIFAR = "no licence is stated; credit Krizhevsky, 2009"
SETS = {
    "mnist": NamedSet(
        "mnist.npz",
        "60,000 + 10,000 digits",
        "hf:ylecun/mnist",
        "CC BY-SA 3.0; LeCun, Cortes and Burges",
        "grey_images",
    ),
    "fashion_mnist": NamedSet(
        "fashion_mnist.npz",
        "60,000 + 10,000 pictures of clothing",
        "hf:zalando-datasets/fashion_mnist",
        "MIT; Xiao, Rasul and Vollgraf",
        "fashion_mnist",
    ),
    "cifar10": NamedSet(
        "cifar10.npz", "50,000 + 10,000 photographs", "hf:uoft-cs/cifar10", _CIFAR, "color_images"
    ),
    "cifar100": NamedSet(
        "cifar100.npz", "50,000 + 10,000 photographs", "hf:uoft-cs/cifar100", _CIFAR, "cifar100"
    ),
    "cifar100_features": NamedSet(
        "cifar100_features.npz",
        "CIFAR-100 as ResNet-18 features, with three OOD sets",
        "timm/resnet18.a1_in1k",
        "Apache-2.0; Wightman, Touvron and Jégou",
        "image_features",
        ("cifar100", "cifar10", "mnist", "fashion_mnist"),
    ),
    "clinc150_text": NamedSet(
        "clinc150_text.csv",
        "22,500 requests of 150 intents, and others that are out of scope",
        "hf:clinc/clinc_oos:plus",
        "CC BY 3.0; Larson et al., 2019",
        "clinc150_text",
    ),
    "clinc150": NamedSet(
        "clinc150.npz",
        "Those requests as sentence embeddings",
        "sentence-transformers/all-MiniLM-L6-v2",
        "Apache-2.0; Reimers et al.",
        "text_features",
        ("clinc150_text",),
    ),
    "omniglot": NamedSet(
        "omniglot.npz",
        "964 + 659 handwritten characters, 20 times each",
        "hf:dpdl-benchmark/omniglot",
        "MIT; Lake, Salakhutdinov and Tenenbaum",
        "omniglot",
    ),
    "omniglot_few_shot": NamedSet(
        "omniglot_few_shot.npz",
        "Those in the split of Vinyals et al., with each quarter turn as a class",
        "",
        "MIT",
        "omniglot_few_shot",
        ("omniglot",),
    ),
    "orl_faces": NamedSet(
        "orl_faces",
        "40 people, 10 times each",
        "scikit-learn's Olivetti faces",
        "free with credit to AT&T Laboratories Cambridge",
        "orl_faces",
    ),
}
NOT_MADE = {
    "cifar100_densenet": "it needs another group's checkpoint, and OOD images that we cropped"
}
