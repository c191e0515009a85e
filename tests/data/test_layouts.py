"""Tables of images and of texts, and the layouts in which the field publishes them."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest

import hyperspace_jax as hx
from hyperspace_jax.data import loading, sources
from hyperspace_jax.data.spec import DataSpec
from hyperspace_jax.tables.column_spec import ColumnSpec
from tests.formats import class_folders, encoded, write_image
from tests.helpers import blobs, labelled_dataset, tiny_config

PETS = ["cat", "dog", "owl"]


def shade(number):
    return np.full((4, 4, 3), number, np.uint8)


def images(root, paths):
    """Each is as bright as its place in the list."""
    for number, path in enumerate(paths):
        write_image(root / path, shade(number))
    return paths


def loaded(data, **spec):
    spec = DataSpec(**{"validation_fraction": None, "allows_unseen": True} | spec)
    return loading.load_dataset(data, spec)


def contents(dataset, name):
    """The brightness and the class of each image."""
    split, names = getattr(dataset, name), dataset.all_classes.names
    shades = np.asarray(split.inputs)[:, 0, 0, 0].tolist()
    return list(zip(shades, (names[at] for at in split.labels), strict=True))


def pets(start, stop):
    return [(at, PETS[at % 3]) for at in range(start, stop)]


@pytest.mark.parametrize("header", ["path,label,split", "Image;Label;Split", "photo\tlabel\tsplit"])
@pytest.mark.parametrize("form", ["images/{}.png", "images\\{}.png", "{}.png"])
def test_a_table_lists_images_from_its_own_folder(tmp_path, header, form):
    images(tmp_path, [f"images/{at}.png" for at in range(9)])
    rows = [[form.format(at), PETS[at % 3], "train" if at < 6 else "Validation"] for at in range(9)]
    mark = next(mark for mark in ",;\t" if mark in header)
    (tmp_path / "pets.csv").write_text("\n".join(["My pets", header, *map(mark.join, rows)]))
    dataset = loaded(tmp_path / "pets.csv")
    assert (contents(dataset, "train"), contents(dataset, "val")) == (pets(0, 6), pets(6, 9))
    assert dataset.val.ids[0] == form.format(6)


def test_a_missing_image_is_named_by_its_row_or_else_skipped(tmp_path):
    paths = [*images(tmp_path, [f"{at}.png" for at in range(6)]), "gone.png"]
    table = pd.DataFrame({"path": paths, "label": [*PETS, *PETS, "cat"], "note": [*"abcdefg"]})
    table[::-1].to_csv(tmp_path / "pets.csv", index=False)
    with pytest.raises(hx.UserError, match=r"gone\.png \(.*pets\.csv, line 2\) cannot be read"):
        loaded(tmp_path / "pets.csv")
    with pytest.warns(UserWarning, match="Skipped 1 of 7"):
        dataset = loaded(tmp_path / "pets.csv", skip_unreadable=True)
    assert contents(dataset, "train") == pets(0, 6)[::-1]
    assert dataset.train.carried["note"].tolist() == [*"fedcba"]


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_hugging_faces_image_folder(tmp_path, suffix):
    images(tmp_path, [f"{split}/{at}.png" for split in ("train", "test") for at in range(3)])
    table = pd.DataFrame({"file_name": [f"{at}.png" for at in range(3)], "label": PETS})
    for path in (tmp_path / split / f"metadata.{suffix}" for split in ("train", "test")):
        is_csv = suffix == "csv"
        path.write_text(
            table.to_csv(index=False) if is_csv else table.to_json(orient="records", lines=True)
        )
    dataset = loaded(tmp_path)
    assert (contents(dataset, "train"), contents(dataset, "test")) == (pets(0, 3), pets(3, 6))


def test_parquet_with_the_images_inside(tmp_path):
    cells = [{"bytes": encoded(shade(at)), "path": None} for at in range(6)]
    table = pd.DataFrame({"image": cells, "label": PETS * 2})
    table.to_parquet(tmp_path / "train-00000-of-00001.parquet")
    for data in (table, tmp_path / "train-00000-of-00001.parquet"):
        assert contents(loaded(data), "train") == pets(0, 6)


def test_online_products_are_labelled_by_product_and_not_by_folder(tmp_path):
    paths = images(tmp_path, [f"{['mug', 'fan'][at % 2]}_final/{at}.PNG" for at in range(8)])
    lines = [f"{at + 1} {at // 2 + 1} {at % 2 + 1} {path}" for at, path in enumerate(paths)]
    lists = {"Ebay_train": lines[:4], "Ebay_test": lines[4:], "Ebay_info": lines}
    for name, own in (lists | {"mug_final": lines[::2]}).items():
        (tmp_path / f"{name}.txt").write_text(
            "\n".join(["image_id class_id super_class_id path", *own])
        )
    dataset = loaded(tmp_path)
    assert contents(dataset, "train") + contents(dataset, "test") == [
        (at, str(at // 2 + 1)) for at in range(8)
    ]
    assert len(dataset.train) == 4


@pytest.mark.parametrize("start", ["", "Img/"])
def test_in_shop_has_queries_and_a_gallery(tmp_path, start):
    paths = [f"img/WOMEN/Tees/id_{at // 2}/{at}.png" for at in range(8)]
    images(tmp_path / start, paths)
    splits = ["train"] * 4 + ["query", "gallery"] * 2
    lines = [f"{path:<40} id_{at // 2} {splits[at]}" for at, path in enumerate(paths)]
    (tmp_path / "Eval").mkdir()
    table = tmp_path / "Eval/list_eval_partition.txt"
    table.write_text("\n".join(["8", "image_name item_id evaluation_status", *lines]))
    for dataset in map(loaded, (tmp_path, table)):
        assert contents(dataset, "test") == [(4, "id_2"), (6, "id_3")]
        assert contents(dataset, "gallery") == [(5, "id_2"), (7, "id_3")]


def test_open_metric_learnings_flags_and_boxes(tmp_path):
    paths = [str(tmp_path / path) for path in images(tmp_path, [f"{at}.png" for at in range(8)])]
    table = pd.DataFrame({"label": [0, 0, 1, 1, 2, 2, 3, 3], "path": paths, "x_1": 3.0})
    table["split"] = ["train"] * 4 + ["validation"] * 4
    table["is_query"] = table["is_gallery"] = [None] * 4 + [True] * 4
    assert len(loaded(table).val) == 4
    table["is_query"], table["is_gallery"] = ([None] * 4 + [on, not on] * 2 for on in (True, False))
    assert contents(loaded(table), "gallery") == [(5, "2"), (7, "3")]


def test_kaggles_list_beside_flat_folders(tmp_path):
    images(tmp_path, [f"{s}_images/{at}.png" for s in ("train", "test") for at in range(3)])
    table = pd.DataFrame({"image": [f"{at}.png" for at in range(3)], "label": PETS})
    table.to_csv(tmp_path / "train.csv", index=False)
    with pytest.warns(UserWarning, match="lacks 3 of the 6 images"):
        assert contents(loaded(tmp_path), "train") == pets(0, 3)


def test_query_and_gallery_folders(tmp_path):
    images(
        tmp_path,
        [
            f"{s}/{n}/1.png"
            for s, own in (("train", "ab"), ("query", "c"), ("gallery", "c"))
            for n in own
        ],
    )
    dataset = loaded(tmp_path)
    assert (contents(dataset, "test"), contents(dataset, "gallery")) == ([(2, "c")], [(3, "c")])


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (("cars_train", "cars_test"), "are splits.*path, label and split"),
        (("bounding_box_train", "bounding_box_test", "query"), "are splits.*path, label and split"),
        (("train", "test"), "no class's folder.*path, label and split"),
        (("images/001.Jay", "images/002.Owl"), "only images/.*Give .*images for all"),
    ],
)
def test_folders_that_are_no_classes_are_refused_with_the_table_to_write(
    tmp_path, folders, message
):
    images(tmp_path, [f"{folder}/{at}.png" for folder in folders for at in range(2)])
    with pytest.raises(hx.UserError, match=message):
        loaded(tmp_path)
    assert "y_train" not in unlabelled(tmp_path)


def unlabelled(path):

    with warnings.catch_warnings(action="ignore"):
        return sources.read_source(str(path), needs_labels=False)


def test_other_tables_in_a_folder_never_relabel_it(tmp_path):
    paths = images(
        tmp_path, [f"{n}/{at}.png" for n in ("bullet_train", "test_tube") for at in "12"]
    )
    pd.DataFrame({"id": paths, "label": "guess"}).to_csv(tmp_path / "predictions.csv", index=False)
    assert loaded(tmp_path).classes.names == ("bullet_train", "test_tube")
    (tmp_path / "doubtful.csv").write_text("path,label\ntest_tube/1.png,flask\n")
    with pytest.raises(hx.UserError, match=r"doubtful\.csv lacks 3 of the 4 images"):
        loaded(tmp_path)


TEXTS = ['She said "no, thanks".', "Two lines,\nwith commas, too", "text", "=1+1", "x" * 200_000]


@pytest.mark.parametrize("suffix", ["csv", "tsv", "jsonl", "parquet"])
@pytest.mark.parametrize("header", ["text", "Sentence"])
def test_texts_are_read_as_they_were_saved(tmp_path, suffix, header):
    table, path = pd.DataFrame({"label": [*"ababa"], header: TEXTS}), tmp_path / f"t.{suffix}"
    if suffix == "jsonl":
        path.write_text("\n".join(map(json.dumps, table.to_dict("records"))))
    elif suffix == "parquet":
        table.to_parquet(path)
    else:
        table.to_csv(path, index=False, sep="," if suffix == "csv" else "\t")
    given = sources.read_source(str(path))
    assert (given["x_train"].strings.tolist(), given["y_train"].tolist()) == (TEXTS, [*"ababa"])


@pytest.mark.parametrize(
    ("content", "spec", "expected"),
    [
        ('Requests\n\ntext\nhi, you\ntext my mum\n"a, b"', {}, ["hi, you", "text my mum", "a, b"]),
        (
            "review,label\nso very good,a\nnot good at all,b",
            {},
            ["so very good", "not good at all"],
        ),
        ("text,stars\ngood,5\nbad,1", {"input": "Text"}, ["good", "bad"]),
        ("text,stars\ngood,5\nbad,1", {}, "also numbers in stars.*--input-column"),
        ("title,body\nso good,it was fun\nso bad,it was dull", {}, "title, body could each"),
        ("text,label\ngood,a\n  ,b", {}, 'line 3: column "text" is empty'),
        ('text,label\n"good,a\nbad,b\n"so, so",c', {}, "line 2: a quote opens"),
        ("text,label\ngood, really,a", {}, "line 2: 3 cells"),
    ],
)
def test_the_column_of_texts_is_found_or_the_doubt_is_named(tmp_path, content, spec, expected):
    (path := tmp_path / "t.csv").write_text(content)
    options = {"needs_labels": False, "column_spec": ColumnSpec(**spec)}
    if isinstance(expected, list):
        assert sources.read_source(str(path), **options)["x_train"].strings.tolist() == expected
    else:
        with pytest.raises(hx.UserError, match=expected):
            sources.read_source(str(path), **options)


@pytest.mark.parametrize("header", ["id1,id2,weight", "Descendant,Ancestor,weight"])
def test_a_closure_gives_its_tree_and_names_only_real_second_parents(tmp_path, header):
    above = {"dog": "dog pet canine mammal", "fox": "canine mammal", "cow": "mammal"}
    above |= {"canine": "mammal", "cat": "pet"}
    lines = [f"{low},{high},1" for low, highs in above.items() for high in highs.split()]
    (tmp_path / "closure.csv").write_text("\n".join([header, *lines]))
    with pytest.warns(UserWarning, match='lineage: "dog" under "canine". To'):
        tree = hx.LabelTree.load(tmp_path / "closure.csv", ["dog", "fox", "cow"])
    assert [tree.path(at) for at in range(3)] == [
        ("mammal", "canine", "dog"),
        ("mammal", "canine", "fox"),
        ("mammal", "cow"),
    ]


def test_asking_for_validation_examples_makes_a_lone_validation_split_the_test_split(tmp_path):
    data = {name.replace("_test", "_val"): part for name, part in blobs().items()}
    config = tiny_config({"data.validation_fraction": 0.25, "epochs": 1})
    dataset = labelled_dataset(config, data)
    assert [len(split) for split in (dataset.train, dataset.val, dataset.test)] == [90, 30, 39]
    run = hx.train(config, tmp_path, data=data)
    assert hx.train(run.config, tmp_path, data=data).results == run.results


@pytest.mark.slow
def test_the_retrieval_recipes_follow_the_usual_protocol(tmp_path, monkeypatch):
    """All images of the first half of the classes train, and all of the others are tested."""
    monkeypatch.chdir(tmp_path)
    names = [f"{at + 1:03}.Bird" for at in range(40)]
    class_folders(tmp_path / "data/CUB_200_2011/images", names, count=3)
    config = hx.get_config("metric_learning:cub200", {"model.pretrained": None})
    dataset = labelled_dataset(config, None)
    assert sorted({dataset.all_classes.names[at] for at in dataset.test.labels}) == names[20:]
    assert [len(split) for split in (dataset.train, dataset.val, dataset.test)] == [54, 6, 60]
