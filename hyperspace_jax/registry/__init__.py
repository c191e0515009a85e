"""Parts by name: ours, and those that users register."""

from hyperspace_jax.registry.parts import Choice, Registry

__all__ = ["Choice", "Registry"]
