"""Loads the data that a config names, or that a caller passes."""

from collections.abc import Mapping

from hyperspace_jax.data import arrays, sources
from hyperspace_jax.data.dataset import Dataset, Split
from hyperspace_jax.errors import UserError
from hyperspace_jax.io import files
from hyperspace_jax.training import options, values
from hyperspace_jax.training.folder import Manifest

Data = files.PathLike | arrays.Arrays  # A name, a path, or arrays named as in an .npz file.


def with_data_name(settings: options.Settings, data: Data | None) -> options.Settings:
    """The settings with `data.name` set to where the data can be found again, if anywhere."""
    name = settings["data.name"] if data is None else data
    if name is None or isinstance(name, Mapping):
        return settings | {"data.name": None}
    return settings | {"data.name": sources.portable_name(values.coerce("data", name, str))}


def read_arrays(settings: options.Settings, data: Data | None) -> tuple[arrays.Arrays, str]:
    """Returns the selected arrays, and what to call them in messages."""
    if isinstance(data, Mapping):
        return arrays.select(data, "The data"), "The data"
    name = with_data_name(settings, data)["data.name"]
    if name is None:
        raise UserError(
            "No data is named. Pass --data (in Python, data=) with an .npz or .csv file, "
            '"digits", or the name of a TFDS data set.'
        )
    return sources.read_source(name, tfds_dir=settings["data.tfds_dir"]), name


def load_dataset(settings: options.Settings, data: Data | None) -> Dataset:
    given, source = read_arrays(settings, data)
    for name in ("data.validation_fraction", "data.split_seed"):
        if "x_val" in given and settings[name] != options.shared_options()[name].default:
            raise UserError(
                f"{name} has no effect, since {source} has validation rows of its own. Leave the "
                "option out, or move x_val and y_val into the training rows."
            )
    return arrays.build_dataset(
        given,
        source,
        validation_fraction=settings["data.validation_fraction"],
        split_seed=settings["data.split_seed"],
    )


def load_test_split(manifest: Manifest, data: Data) -> Split:
    """The test rows of other data, checked against a run's classes and input shape."""
    given, source = read_arrays(manifest.settings, data)
    name = "train" if sources.is_table(source) else "test"  # A table has no splits.
    split = arrays.read_split(given, name, source, manifest.classes, manifest.input_shape)
    if split is None:
        raise UserError(f"{source} has no x_test and y_test. Save the rows to judge as those.")
    return split
