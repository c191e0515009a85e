"""The face benchmarks that a config names."""

from hyperspace_jax.data import sources
from hyperspace_jax.data.faces import benchmarks
from hyperspace_jax.data.reader import Reader
from hyperspace_jax.errors import UserError
from hyperspace_jax.evaluation.faces import Faces
from hyperspace_jax.io import files
from hyperspace_jax.options.table import Options


def with_whole_paths(options: Options) -> Options:
    """Makes the benchmarks' paths absolute. Each may also start in the data's folder."""
    data = files.any_path(options.data.name or "")
    is_named = options.data.name and sources.is_path(options.data.name)

    def whole(name: str) -> str:
        if not files.is_local(name):
            return name
        beside = (data if data.is_dir() else data.parent) / name
        is_here = files.any_path(name).exists() or not is_named
        return str(files.any_path(name if is_here or not beside.exists() else beside))

    faces = options.faces
    paths = {
        f"faces.{n}": whole(at) for n in ("images", "gallery", "probes") if (at := vars(faces)[n])
    }
    return options.with_(paths | {"faces.verify": tuple(map(whole, faces.verify))})


def evaluator(options: Options, reader: Reader, trained_on: tuple[str, ...]) -> Faces | None:
    lists, gallery, probes = options.faces.verify, options.faces.gallery, options.faces.probes
    if not (lists or gallery or probes):
        return None
    if bool(gallery) != bool(probes):
        raise UserError("Identification needs both faces.gallery and faces.probes. Set the other.")

    folder, pairs = options.faces.images, {}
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
    chosen = Faces(pairs, people, options.faces.metric, options.faces.flip)
    chosen.warn_of_known_people(trained_on)
    return chosen
