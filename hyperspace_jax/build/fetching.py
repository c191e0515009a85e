"""Gets the data sets that a config names, and leaves out the OOD sets that are not to be had."""

import warnings
from pathlib import Path

from hyperspace_jax.data import hub, known, named, sources, tfds_preparing
from hyperspace_jax.data.spec import DataSpec
from hyperspace_jax.distributed import hosts, meeting
from hyperspace_jax.errors import UserError, listing
from hyperspace_jax.io import files
from hyperspace_jax.options.table import Options
from hyperspace_jax.runs.manifest import Manifest

Missing = dict[tuple[str, str | None], str]  # Why, by a set's name and `data.tfds_dir`.


def with_sets_at_hand(options: Options, stored: Manifest | None, before: Missing) -> Options:
    """Keeps those of `ood.sets` that every host has.

    Args:
        options: With the names that `sources.portable_name` gives.
        stored: The run that is resumed, if any.
        before: The sets that were given up already, and are not tried again. It gains the new ones.
    """
    sets, folder = options.ood.sets, options.data.tfds_dir
    short = [sources.short_name(name) for name in sets]
    if twice := [name for name in short if short.count(name) > 1]:
        raise UserError(f'ood.sets: two OOD sets are named "{twice[0]}". Rename one.')
    untried = [name for name in sets if (name, folder) not in before]
    missing = _fetch([options.data.name] if options.data.name else [], untried, folder)
    before |= {(name, folder): why for name, why in missing.items()}
    lacking = {name: before[name, folder] for name in sets if (name, folder) in before}
    if stored and stored.splits_fingerprint is None:
        had = {*map(sources.short_name, stored.data.ood_sets)}
        if needed := {n: why for n, why in lacking.items() if sources.short_name(n) in had}:
            raise UserError(
                "This run was started by an earlier release, which knows its data only together "
                f"with all its OOD sets. Restore these, or choose a new workdir.{_reasons(needed)}"
            )
    if missing and hosts.is_writer():
        warnings.warn(
            f"Going on without the OOD sets {listing(map(sources.short_name, missing))}. Once they "
            "are there, repeat the command: it adds their metrics without training."
            + _reasons(missing),
            stacklevel=4,
        )
    return options.with_({"ood.sets": tuple(name for name in sets if name not in lacking)})


def fetch_all(spec: DataSpec, data: str | None) -> None:
    """Gets the data of a stored run, which needs each set that it records."""
    _fetch([*filter(None, [data]), *spec.ood_sets], [], spec.tfds_dir)


def _reasons(missing: dict[str, str]) -> str:
    return "".join(f"\n- {why}" for why in missing.values())


def _fetch(needed: list[str], optional: list[str], tfds_dir: str | None) -> dict[str, str]:
    """Returns why, for each `optional` set that some host lacks."""
    own = {}
    for name in (*needed, *optional):  # A wrong path should show before a long download.
        if not sources.is_path(name) or files.any_path(name).exists():
            continue
        if name in needed or not known.awaits_fetching(files.any_path(name)):
            sources.read_source(name, needs_labels=False)  # It words the error.
        else:
            own[name] = f"{name} does not exist. {known.how_to_get(Path(name))}"
    for name in (name for name in optional if name.startswith((hub.PREFIX, named.PREFIX))):
        try:
            is_ours = name.startswith(named.PREFIX)
            named.path_of(sources.short_name(name)) if is_ours else hub.load(name)
        except hub.UnavailableError as error:
            own[name] = str(error)
    from_tfds = [[*filter(sources.is_tfds, names)] for names in (needed, optional)]
    own |= tfds_preparing.prepare(from_tfds[0], from_tfds[1], tfds_dir)
    if not (optional or from_tfds[0]):
        return {}
    each = meeting.from_each([own.get(name) for name in optional])
    return {
        name: next(filter(None, reasons))
        for name, *reasons in zip(optional, *each, strict=True)
        if any(reasons)
    }
