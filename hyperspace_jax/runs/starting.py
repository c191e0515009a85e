"""What can be said and checked of a launch before any data is read."""

from hyperspace_jax.distributed import hosts, launch, meshes
from hyperspace_jax.io import files
from hyperspace_jax.options.table import Config
from hyperspace_jax.runs.folder import RunFolder


def preflight(config: Config, folder: RunFolder) -> None:
    if folder.finished() is None:
        mesh = meshes.make_mesh(config.num_devices, config.head.shards)
        if hosts.count() > 1:  # One host says it as training begins, so that a mistake is one line.
            launch.describe(mesh)
        files.check_writable(folder.path)
