"""Local copies of data sets in the hub's own layout, as the `datasets` library writes them."""

import datasets
import yaml

from tests.formats import encoded


def write(folder, splits, config="default"):
    """`data/SPLIT-00000-of-00001.parquet`, and the card that tells `load_dataset` of them."""
    inner = "data" if config == "default" else config
    for name, split in splits.items():
        split.to_parquet(folder / inner / f"{name}-00000-of-00001.parquet")
    listed = [{"split": name, "path": f"{inner}/{name}-*"} for name in splits]
    card = yaml.safe_dump({"configs": [{"config_name": config, "data_files": listed}]})
    (folder / "README.md").write_text(f"---\n{card}---\n")
    return folder


def split(classes=None, **columns):
    """Arrays of pixels become images, and the columns that `classes` names become `ClassLabel`."""
    found = {}
    for name, values in columns.items():
        if getattr(values, "ndim", 0) > 2:
            values = values[..., 0] if values.shape[3:] == (1,) else values
            found[name] = [{"bytes": encoded(pixels), "path": None} for pixels in values]
    data = datasets.Dataset.from_dict({name: [*values] for name, values in columns.items()} | found)
    features = data.features | dict.fromkeys(found, datasets.Image())
    features |= {
        n: datasets.ClassLabel(names=[*map(str, own)]) for n, own in (classes or {}).items()
    }
    return data.cast(datasets.Features(features))
