"""The one table from names to models."""

from hyperspace_jax.models import cnn, iresnet, mlp, resnet, vit
from hyperspace_jax.registry import Registry

_BUILT_IN = {
    "mlp": mlp.MLP,
    "cnn": cnn.SmallCNN,
    "vgg": cnn.VGG,
    "resnet18": resnet.ResNet18,
    "resnet34": resnet.ResNet34,
    "resnet50": resnet.ResNet50,
    "iresnet50": iresnet.IResNet50,
    "iresnet100": iresnet.IResNet100,
    "vit": vit.ViT,
}
MODELS = Registry("model", _BUILT_IN, 2, "an NNX module whose __init__ takes (task, rngs)")
