"""The face benchmarks that a config names."""

from hyperspace_jax.data import sources
from hyperspace_jax.data.faces import benchmarks
from hyperspace_jax.data.reader import Reader
from hyperspace_jax.errors import UserError
from hyperspace_jax.evaluation.faces import Faces
from hyperspace_jax.io import files
from hyperspace_jax.options.table import Config


def with_whole_paths(config: Config) -> Config:
    """So that a run finds them again from any folder. Each may also start in the data's folder."""
    data = files.any_path(config.data.name or "")
    is_named = config.data.name and sources.is_path(config.data.name)

    def whole(name: str) -> str:
        if not files.is_local(name):
            return name
        beside = (data if data.is_dir() else data.parent) / name
        is_here = files.any_path(name).exists() or not is_named
        return str(files.any_path(name if is_here or not beside.exists() else beside))

    faces = config.faces
    paths = {
        f"faces.{n}": whole(at) for n in ("images", "gallery", "probes") if (at := vars(faces)[n])
    }
    return config.with_(paths | {"faces.verify": tuple(map(whole, faces.verify))})


def evaluator(config: Config, reader: Reader, trained_on: tuple[str, ...]) -> Faces | None:
    lists, gallery, probes = config.faces.verify, config.faces.gallery, config.faces.probes
    if all(name.lower().endswith(".bin") for name in lists):
        config.refuse_unless_default(["faces.images"], "no pair list is named.")
    if not (lists or gallery or probes):
        config.refuse_unless_default(["faces.flip", "faces.metric"], "no faces are named.")
        return None
    if bool(gallery) != bool(probes):
        raise UserError("Identification needs both faces.gallery and faces.probes. Set the other.")

    folder, pairs = config.faces.images, {}
    for path in map(files.any_path, lists):
        if path.stem in pairs:
            raise UserError(f'Two lists of pairs are named "{path.stem}". Rename one.')
        pairs[path.stem] = benchmarks.read_pairs(
            path, files.any_path(folder) if folder else None, reader.frame
        )
    people = None
    if gallery and probes:
        people = benchmarks.read_people(
            files.any_path(gallery), files.any_path(probes), reader.frame
        )
    chosen = Faces(pairs, people, config.faces.metric, config.faces.flip)
    chosen.warn_of_known_people(trained_on)
    return chosen
