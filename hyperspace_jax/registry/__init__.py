"""Parts by name: ours, and those that users register."""

from hyperspace_jax.registry.parts import Choice, Registry, described

__all__ = ["Choice", "Registry", "described"]
