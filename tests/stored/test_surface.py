"""Every name, parameter, option and flag of a release works, or has its upgrade in the changelog.

Never edit a `surface_*.json` file. A new release adds one beside it.
"""

import argparse
import functools
import inspect
import json
import re
from pathlib import Path

import pytest

import hyperspace_jax as hx
from hyperspace_jax.cli import parsing
from hyperspace_jax.ood.registry import choose
from hyperspace_jax.registry.values import frozen
from tests.helpers import ROOT

RELEASES = sorted(Path(__file__).parent.glob("surface_*.json"))
CHANGELOG = (ROOT / "CHANGELOG.md").read_text()
# By its old name, what each row of the changelog's tables says to write now.
UPGRADES = dict(re.findall(r"^\| `(\S+)` \| `(\S+)` \|", CHANGELOG, re.M))


@pytest.fixture(params=RELEASES, ids=lambda path: path.stem)
def released(request):
    return json.loads(request.param.read_text())


def assert_takes(function, released, name):
    """`released` is as in a signature: `["x", "*", "k=5"]`."""
    function = function.__init__ if inspect.isclass(function) else function
    now = dict(inspect.signature(function).parameters)
    now.pop("self", None)
    by_position, matched = True, set()
    for at, text in enumerate(released):
        if text == "*":
            by_position = False
            continue
        old, _, default = text.partition("=")
        new = UPGRADES.get(f"{old}=", old).rstrip("=")
        parameter = now["ood_embeddings" if new == "ood_scores" and new not in now else new]
        matched.add(parameter.name)
        is_noted = f"`{name}`" in CHANGELOG and f"`{text}`" in CHANGELOG
        assert not default or repr(parameter.default) == default or is_noted, (name, old)
        if by_position:
            assert parameter.kind is not parameter.KEYWORD_ONLY, (name, old)
            assert list(now).index(parameter.name) == at, (name, old)
    added = [p for n, p in now.items() if n not in matched and p.kind is not p.VAR_KEYWORD]
    assert all(parameter.default is not parameter.empty for parameter in added), name


def test_names_and_their_parameters(released):
    for name, parameters in released["names"].items():
        *path, last = UPGRADES.get(name, name).split(".")
        owner = functools.reduce(getattr, path, hx)
        assert hasattr(owner, last) or last in owner.__dataclass_fields__, name
        if parameters is not None:
            assert_takes(getattr(owner, last), parameters, name)


def test_options_can_be_read_assigned_and_overridden(released, tmp_path):
    (tmp_path / "bare.py").write_text("from hyperspace_jax.configs.base import get_config")
    for choice, options in {"seed=0": released["options"], **released["components"]}.items():
        options = {UPGRADES.get(name, name): value for name, value in options.items()}
        config = hx.get_config(tmp_path / "bare.py", dict([choice.split("=")]) | options)
        bare = hx.get_config(tmp_path / "bare.py", dict([choice.split("=")]))
        assert config.to_dict() == bare.to_dict()
        for name, default in options.items():
            *section, field = name.split(".")
            owner = functools.reduce(getattr, section, bare)
            assert getattr(owner, field) == bare[name] == frozen(default), name
            setattr(owner, field, frozen(default))


def test_recipes(released):
    for paper, names in released["recipes"].items():
        for name in (f"{paper}:{name}" for name in names):
            assert hx.get_config(UPGRADES.get(name, name)).is_locked


def test_detectors_and_their_options(released):
    for name, options in released["detectors"].items():
        corrected = {"normalize": None} if name.startswith("hac") else {}  # It gave wrong results.
        assert choose(name) == choose(name, options | corrected), name
        assert choose(name, options).options.items() <= options.items(), name


def test_commands_and_their_flags(released):
    (commands,) = (a for a in parsing._parser()._actions if type(a) is argparse._SubParsersAction)
    for name, flags in released["commands"].items():
        actions = [action for action in commands.choices[name]._actions if action.dest != "help"]
        now = {str(at): a for at, a in enumerate(a for a in actions if not a.option_strings)}
        now |= {flag: action for action in actions for flag in action.option_strings}
        for flag, (count, default, was_required) in flags.items():
            flag = UPGRADES.get(flag, flag)
            assert (now[flag].nargs, now[flag].default) == (count, default), (name, flag)
            assert was_required or not now[flag].required, (name, flag)
        assert not [flag for flag in now.keys() - flags.keys() if now[flag].required], name
