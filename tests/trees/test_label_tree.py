import json
import pickle

import jax
import pytest

import hyperspace_jax as hx
from hyperspace_jax import LabelTree, tables
from hyperspace_jax.trees import reading

CLASSES = ["jay", "oak", "bird", "cat"]
EDGES = [("animal", "bird"), ("bird", "jay"), ("animal", "cat"), ("plant", "oak")]
PATHS = ["animal/bird/jay", "plant/oak", "animal/bird", "animal/cat"]
NESTED = {"plant": ["oak", "moss"], "animal": [{"bird": {"jay": None}}, "cat"]}
TABLE = "parent,child\n" + "".join(f"{parent},{child}\n" for parent, child in EDGES)
TREE = LabelTree.from_edges(EDGES, CLASSES)


def paths_of(tree):
    return ["/".join(tree.path(label)) for label in range(len(tree.class_names))]


def load(folder, name, text, classes=CLASSES, encoding="utf-8"):
    (folder / name).write_bytes(text.encode(encoding))
    return LabelTree.load(folder / name, classes)


def test_a_forest_gets_a_root_and_labels_may_sit_on_inner_nodes():
    assert paths_of(TREE) == [f"root/{path}" for path in PATHS]
    assert TREE.parents == (-1, 0, 1, 2, 0, 4, 1)
    assert TREE.weights == (0, 1, 1, 1, 1, 1, 1)


def test_every_way_to_write_a_tree_gives_the_same_tree(tmp_path):
    named_children = [
        {"name": "plant", "children": [{"name": "oak"}]},
        {"name": "animal", "children": ["cat", {"name": "bird", "children": ["jay"]}]},
    ]
    by_label = "".join(f"{name};{path}\n" for name, path in zip(CLASSES, PATHS, strict=True))
    trees = [
        LabelTree.from_edges([*EDGES[::-1], EDGES[0], (None, "plant")], iter(CLASSES)),
        LabelTree.from_paths(PATHS, CLASSES),
        LabelTree.from_nested(NESTED, CLASSES),
        load(tmp_path, "a.csv", TABLE),
        load(tmp_path, "a.tsv", "My tree\n\n" + TABLE.replace(",", "\t"), encoding="utf-16"),
        load(tmp_path, "a.txt", "\r\n\r\n".join(f" /{path}/ " for path in PATHS)),
        load(tmp_path, "b.csv", f"Label;Path\n{by_label}"),
        *(load(tmp_path, "a.json", json.dumps(form)) for form in (NESTED, PATHS, named_children)),
        pickle.loads(pickle.dumps(TREE)),
    ]
    assert set(trees) == {TREE}


LEVELS = ["life/animal/bird/jay", "life/animal/bird/owl", "life/animal/cat", "life/plant/oak"]
LEAVES = ["jay", "owl", "cat", "oak"]
LINKS = [
    "life animal",
    "life plant",
    "animal bird",
    "animal cat",
    "bird jay",
    "bird owl",
    "plant oak",
]
PUBLISHED = {
    "edges": "\n".join(LINKS),
    "edges with a header": "\n".join(["parent child", *LINKS]),
    "edges with a comment": "\n".join(["# parent child", *LINKS]),
    "edges with a title": "\n".join(["My tree of life", *LINKS]),
    "edges from the child": "\n".join("\t".join(link.split()[::-1]) for link in LINKS),
    "edges with other names": "\n".join(["Hypernym Hyponym", *LINKS]).replace(" ", ";"),
    "levels": "My taxonomy\nrealm,kingdom,class,species\n" + "\n".join(LEVELS).replace("/", ","),
    "numbered levels": "\n".join(f"{at}/{p}" for at, p in enumerate(LEVELS)).replace("/", ","),
    "merged cells": "life,animal,bird,jay\n,,,owl\n,,cat,\n,plant,oak,",
    "class first": "jay,life,animal,bird\nowl,life,animal,bird\ncat,life,animal\noak,life,plant",
    "upwards": "jay,bird,animal,life\nowl,bird,animal,life\ncat,,animal,life\noak,,plant,life",
    "arrows": "\n".join(LEVELS).replace("/", " > "),
    "tight arrows": "\n".join(LEVELS).replace("/", ">"),
    "numbered arrows": "# Version 2\n"
    + "\n".join(f"{at} - {path}" for at, path in enumerate(LEVELS)).replace("/", " > "),
    "names and paths": "\n".join(["name,route", *map(",".join, zip(LEAVES, LEVELS, strict=True))]),
}


@pytest.mark.parametrize("text", PUBLISHED.values(), ids=PUBLISHED)
@pytest.mark.filterwarnings("error")
def test_a_tree_is_read_as_it_is_published(tmp_path, text):
    assert paths_of(load(tmp_path, "tree.txt", text, LEAVES)) == LEVELS


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("jay,bird\nowl,bird\ncat,\n", ["root/bird/jay", "root/bird/owl", "root/cat"]),
        ("1,jay,bird\n2,owl,bird\n3,cat,pet", ["root/bird/jay", "root/bird/owl", "root/pet/cat"]),
        ("jay,G,bird\nowl,S,bird\ncat,F,pet", ["root/bird/G", "root/bird/S", "root/pet/F"]),
        ("a, b > c > jay\na, b > c > owl\na, b > cat", ["a, b/c/jay", "a, b/c/owl", "a, b/cat"]),
        ("w > 5/jay\nw > 5/owl\nw > 9/cat", ["root/w > 5/jay", "root/w > 5/owl", "root/w > 9/cat"]),
    ],
)
def test_forms_that_resemble_others_are_told_apart(tmp_path, text, expected):
    assert paths_of(load(tmp_path, "tree.txt", text, LEAVES[:3])) == expected


def test_a_slash_is_part_of_a_name_between_arrows_except_for_a_released_run(tmp_path):
    text = "label,path\n1,Parts > I/O Cards\n2,Parts > Fans\n"
    assert load(tmp_path, "a.csv", text, [1, 2]).names == ("Parts", "I/O Cards", "Fans")
    assert "Parts > I" in reading.read(tmp_path / "a.csv", [1, 2], as_released=True)["names"]


def test_of_several_parents_the_one_with_the_longest_lineage_stays_in_any_order():
    edges = [link.split() for link in LINKS] + [("life", "pet"), ("pet", "jay"), ("pet", "cat")]
    for ordered in (edges, edges[::-1]):
        with pytest.warns(UserWarning, match='"jay" under "bird", "cat" under "animal"'):
            assert paths_of(LabelTree.from_edges(ordered, LEAVES)) == LEVELS


@pytest.mark.filterwarnings("error")
def test_a_second_parent_matters_only_above_a_class():
    edges = [link.split() for link in LINKS] + [("life", "chick"), ("bird", "chick")]
    assert paths_of(LabelTree.from_edges(edges, LEAVES)) == LEVELS


def test_a_table_of_edges_may_be_far_deeper_than_python_recurses():
    tree = LabelTree.from_edges([(at, at + 1) for at in range(5000)], range(5001))
    assert tree.parents == tuple(range(-1, 5000))


def test_a_name_may_repeat_under_different_parents():
    paths = ["bird/crane", "machine/crane", "bird/other/x", "machine/other/y", "bag/bag"]
    tree = LabelTree.from_paths(paths, ["machine/crane", "bird/crane", "x", "y", "bag"])
    assert paths_of(tree) == [f"root/{paths[at]}" for at in (1, 0, 2, 3, 4)]
    by_class = LabelTree.from_paths({3: "bird/crane", 8: "machine/crane"}, [8, 3])
    assert paths_of(by_class) == ["root/machine/crane", "root/bird/crane"]


def test_the_end_of_a_path_tells_repeated_names_apart():
    paths = ["all/bird/crane", "all/bird/jay", "all/tool/crane", "all/tool/saw"]
    assert (
        paths_of(LabelTree.from_paths(paths, ["bird/crane", "jay", "tool/crane", "saw"])) == paths
    )


def test_most_lines_of_a_path_file_may_be_bare_names(tmp_path):
    assert load(tmp_path, "a.txt", "animal/cat\njay\noak\nbird").path(3)[1:] == ("animal", "cat")


def test_a_forests_roots_keep_their_weights():
    edges = [(None, "pet", 5), ("pet", "cat", 1), ("bird", "jay", 1), (None, "bird", 7)]
    assert LabelTree.from_edges(edges, ["cat", "jay"]).weights == (0, 5, 1, 7, 1)


def test_a_tree_written_upside_down_is_pointed_out():
    with pytest.warns(UserWarning, match="no groups"):
        LabelTree.from_nested(
            {"cat": ["pet"], "dog": ["pet"], "owl": ["bird"]}, ["cat", "dog", "owl"]
        )


def test_a_slash_in_a_class_name_makes_no_level():
    tree = LabelTree.from_paths(["tops/T-shirt/top", "tops/Coat"], ["T-shirt/top", "Coat"])
    assert tree.path(0) == ("tops", "T-shirt/top")


def test_letter_case_counts_only_where_it_tells_names_apart():
    edges = [("Letters ", "A"), ("letters", "a"), ("LETTERS", "B"), ("Bag", "bag")]
    tree = LabelTree.from_edges(edges, ["a", "A", "b", "bag"])
    assert paths_of(tree) == ["root/Letters/a", "root/Letters/A", "root/Letters/B", "root/Bag/bag"]


def test_two_spellings_of_one_group_are_refused():
    with pytest.raises(hx.UserError, match='"big cats" and "Big_cats'):
        LabelTree.from_edges([("big cats", "lion"), ("Big_cats.", "lynx")], ["lion", "lynx"])


def test_weights_are_read_with_decimal_commas_and_a_blank_root(tmp_path):
    tree = load(tmp_path, "a.csv", "parent;child;weight\n;top;\ntop;a;0,5\ntop;b;2\n", ["a", "b"])
    assert (tree.names, tree.weights) == (("top", "a", "b"), (0, 0.5, 2))
    with pytest.warns(UserWarning, match="length is not used"):
        load(tmp_path, "b.csv", "parent,child,length\ntop,a,3\ntop,b,2\n", ["a", "b"])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", TABLE + "jay,animal\n", "cycle: bird > jay > animal > bird"),
        ("a.csv", TABLE + "x,y\ny,x\n", "cycle: y > x > y"),
        ("a.csv", TABLE + "cat,cat\n", 'line 6: "cat" is its own parent'),
        ("a.csv", TABLE.replace("jay", "jays"), 'class "jay". Did you mean "jays"'),
        ("a.csv", TABLE + "plant,\n", 'line 6: column "child" is blank'),
        ("a.csv", "cat,jay\noak,bird\n", "classes in both of its columns"),
        ("a.csv", "all,pet,new\npet,cat,\npet,jay,\n", "edges with weights or notes"),
        ("a.csv", "1,,pet\n2,1,cat\n3,1,bird\n4,3,jay\n", "edges with weights or notes"),
        ("a.csv", "pet,cat,1\npet,jay,2\n", "edges with weights"),
        ("a.json", '{"a":' * 201 + "null" + "}" * 201, "more than 200 levels"),
        ("a.json", "[" * 100_000 + "]" * 100_000, "more than 200 levels"),
        ("a.csv", "parent,child,weight\na,b,0\n", "line 2: the weight is 0"),
        ("a.csv", "parent,child,weight\na,b,1\na,b,2\n", "line 3.*second weight"),
        ("a.csv", "label,path\njay,a\noak,a\nbird,b\ncat,c\n", '"jay" and "oak" on one node'),
        ("a.txt", "\n".join([*PATHS, "plant/cat"]), "second parent: animal/cat, plant/cat"),
        ("a.txt", "animal//jay", "line 1.*no name"),
        ("a.csv", "name,path\ncat,pet/cat\n", 'no node for the class "jay"'),
        ("a.txt", "", "empty"),
        ("a.json", '{"a": ["jay"]\n]', "line 2: not valid JSON"),
        ("a.json", '{"a": ["jay"], "a": ["cat"]}', '"a" twice'),
        ("a.json", '{"jay": "bird"}', "list of its children"),
    ],
    ids=lambda value: value[:30],
)
def test_a_faulty_tree_is_named_with_its_fault(tmp_path, name, text, message):
    with pytest.raises(hx.UserError, match=rf"{name}.*{message}"):
        load(tmp_path, name, text)


def test_an_unknown_source_lists_the_shipped_trees():
    with pytest.raises(hx.UserError, match="cifar10, cifar100"):
        LabelTree.load("cifar", CLASSES)


@pytest.mark.parametrize(
    ("name", "classes"),
    {"cifar10": 10, "cifar100": 100, "clinc150": 150, "digits": 10, "imagenet100": 100}.items(),
)
def test_the_shipped_trees_have_their_data_sets_classes_for_leaves(name, classes):
    table = tables.read_table(reading.locate(name), required=["parent", "child"])
    leaves = sorted(set(table.text("child")) - set(table.text("parent")))
    assert len(LabelTree.load(name, leaves).class_nodes) == classes


def test_a_tree_passes_through_jit():
    assert jax.jit(lambda tree: len(tree.names))(TREE) == 7
