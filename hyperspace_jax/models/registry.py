"""The one table from names to models."""

from __future__ import annotations

from hyperspace_jax.models import bert, cnn, iresnet, mlp, resnet, vit
from hyperspace_jax.registry.parts import Part, Registry

_BUILT_IN = {
    "mlp": mlp.MLP,
    "cnn": cnn.SmallCNN,
    "two_convs": cnn.TwoConvs,
    "conv4": cnn.Conv4,
    "vgg": cnn.VGG,
    "resnet18": resnet.ResNet18,
    "resnet34": resnet.ResNet34,
    "resnet50": resnet.ResNet50,
    "iresnet50": iresnet.IResNet50,
    "iresnet100": iresnet.IResNet100,
    "vit": vit.ViT,
    "dinov2": vit.DINOv2,
    "bert": bert.Bert,
}
MODELS = Registry(
    "model", _BUILT_IN, 2, "an NNX module whose __init__ takes (task, rngs), or a function of those"
)


def register_model(name: str, model: Part) -> Part:
    """Makes a network available as `config.model.name = name`, and returns it.

    Args:
        name: Its name in configs and run folders. Registering it again replaces it.
        model: Called as `model(task, rngs, **options)`, it gives an NNX or a Linen module that maps
            `[batch, *task.input_shape]` inputs to `[batch, task.embedding_dim]`. Its further
            parameters become config options, and need defaults.

    Returns:
        The part, unchanged.

    Examples:
        >>> from flax import nnx
        >>> def linear(task, rngs):
        ...     return nnx.Linear(task.input_shape[0], task.embedding_dim, rngs=rngs)
        >>> _ = register_model("linear", linear)
    """
    return MODELS.register(name, model)
