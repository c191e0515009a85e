"""The face benchmarks that a config names."""

from pathlib import Path

from hyperspace_jax.config import options
from hyperspace_jax.data.faces import benchmarks
from hyperspace_jax.data.reader import Reader
from hyperspace_jax.errors import UserError
from hyperspace_jax.evaluation.faces import Plan
from hyperspace_jax.io import files
from hyperspace_jax.runs.folder import FACE_PATHS


def with_whole_paths(settings: options.Settings) -> options.Settings:
    """So that a run finds them again from any folder. Each may also start in the data's folder."""
    data = Path(settings["data.name"] or "")

    def whole(name: str) -> str:
        beside = (data if data.is_dir() else data.parent) / name
        is_here = files.local_path(name).exists() or not data.is_absolute()
        return str(files.local_path(name if is_here or not beside.exists() else beside))

    single = {name: settings[name] and whole(settings[name]) for name in FACE_PATHS[1:]}
    return settings | single | {FACE_PATHS[0]: tuple(map(whole, settings[FACE_PATHS[0]]))}


def plan(settings: options.Settings, reader: Reader, trained_on: tuple[str, ...]) -> Plan | None:
    lists, gallery, probes = (settings[f"faces.{name}"] for name in ("verify", "gallery", "probes"))
    if all(name.lower().endswith(".bin") for name in lists):
        options.refuse_unless_default(settings, ["faces.images"], "no pair list is named.")
    if not (lists or gallery or probes):
        options.refuse_unless_default(
            settings, ["faces.flip", "faces.metric"], "no faces are named."
        )
        return None
    if bool(gallery) != bool(probes):
        raise UserError("Identification needs both faces.gallery and faces.probes. Set the other.")

    folder, pairs = settings["faces.images"], {}
    for path in map(files.local_path, lists):
        if path.stem in pairs:
            raise UserError(f'Two lists of pairs are named "{path.stem}". Rename one.')
        pairs[path.stem] = benchmarks.read_pairs(
            path, folder and files.local_path(folder), reader.frame
        )
    people = gallery and benchmarks.read_people(
        files.local_path(gallery), files.local_path(probes), reader.frame
    )
    chosen = Plan(pairs, people or None, settings["faces.metric"])
    chosen.warn_of_known_people(trained_on)
    return chosen
