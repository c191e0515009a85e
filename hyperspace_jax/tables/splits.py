"""The names that people give to splits, in a table's column or to folders and files."""

import re

_USUAL = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing", "query"), "test"),
    "gallery": "gallery",
}
WORD = re.compile(r"(?<![a-z])(train(ing)?|val(id|idation)?|test(ing)?|eval|dev)(set)?(?![a-z])")


def named(name: str) -> str | None:
    """Our name for the split: train, val, test, gallery or ood_NAME. None if it is none."""
    if name.lower().startswith("ood_"):
        return f"ood_{name[4:]}"
    if name.lower().startswith("oos_"):  # Out of scope, as sets of intents say.
        return f"ood_{name}"
    return _USUAL.get(name.lower())


def within(name: str) -> str | None:
    """The split of a name such as seg_train or Ebay_test."""
    found = WORD.search(name.lower())
    return named(name) or (found and _USUAL.get(found[1]))


def is_ood(name: str) -> bool:
    return (named(name) or "").startswith("ood_")
