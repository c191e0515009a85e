"""The commands' flags. It imports nothing heavy, so that `--help` answers at once."""

import argparse
from collections.abc import Sequence
from typing import Any, NoReturn

import hyperspace_jax
from hyperspace_jax.errors import UserError

_OVERRIDE = "--config."
_OVERRIDES_HELP = (
    "Set any option as --config.NAME=VALUE, such as --config.epochs=5 or "
    "--config.loss.name=cross_entropy. `hyperspace list --config PAPER:RECIPE` shows them all."
)
_METRICS = ("cosine", "euclidean", "poincare", "lorentz")
_ARRAY_HELP = "which array of an .npz file, if it has several"
_FILES = ".npz, .npy, .csv, .tsv, .xlsx or .parquet"
_DATA_HELP = f"the examples, as {_FILES}, a folder of images, named:NAME or hf:OWNER/NAME"
_ENCODER_HELP = "embeds any text; default: sentence-transformers/all-MiniLM-L6-v2"
_BEST_HELP = "use the run's best checkpoint, and not its last"
_PAIRS_HELP = "a table of first, second (ids, or else row numbers from 0) and linked (1 or 0)"


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """Parses flags. Those that start with `--config.` are gathered in `overrides`."""
    overrides, others, words = {}, [], iter(argv)
    for word in words:
        if not word.startswith(_OVERRIDE):
            others.append(word)
            continue
        name, equals, value = word.removeprefix(_OVERRIDE).partition("=")
        if not equals and (value := next(words, "--")).startswith("--"):
            raise UserError(f"{word} needs a value, as {word}=VALUE.")
        overrides[name] = value
    flags = _parser().parse_args(others or ["--help"])
    if overrides and not (getattr(flags, "config", None) or flags.command in ("train", "sweep")):
        raise UserError(f"{_OVERRIDE}{next(iter(overrides))} has no effect without --config.")
    flags.overrides = overrides
    return flags


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        # A later flag could otherwise break a script that abbreviates an earlier one.
        super().__init__(allow_abbrev=False, **settings)

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{self.prog} --help`.")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="hyperspace", description="Metric learning, hyperbolic embeddings and OOD detection."
    )
    parser.add_argument("--version", action="version", version=hyperspace_jax.__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str, epilog: str | None = None) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=purpose, description=purpose, epilog=epilog)

    demo = command("demo", "compare the methods on digits, with no download")
    demo.add_argument("--workdir", default="runs/demo", metavar="DIR", help="default: runs/demo")

    data = command("data", "list the named data sets, or make some from their public sources")
    data.add_argument("names", nargs="*", metavar="NAME", help="those to make")

    _add_training_flags(command("train", "train a run, or resume it", _OVERRIDES_HELP))

    _add_dry_run_flags(command("dry-run", "compile a config for GPUs or TPUs", _OVERRIDES_HELP))

    _add_evaluate_flags(command("evaluate", "evaluate a file of embeddings, or a run's checkpoint"))

    report = command("report", "write one HTML page about a run, or comparing several")
    report.add_argument("runs", nargs="+", metavar="RUN", help="a run folder, or a folder of runs")
    report.add_argument("--out", metavar="FILE", help="default: report.html, in the folder if one")

    embed = command("embed", "write a data file's embeddings, with its labels and ids")
    _add_applying_flags(embed, "the .npz, .csv or .parquet file to write")
    _add_graph_flags(command("embed-graph", "give each node of a taxonomy a point in the ball"))
    predict = command("predict", "write each example's label and confidence, or its cluster")
    _add_applying_flags(predict, "the CSV file to write")
    predict.add_argument("--array", metavar="NAME", help=_ARRAY_HELP)
    predict.add_argument("--loss", metavar="MODULE:ATTRIBUTE", help="your own loss, if it has one")

    export = command("export", "write a run's network as one file that needs only JAX")
    export.add_argument("run", metavar="RUN", help="a run folder")
    export.add_argument("--out", required=True, metavar="FILE", help="such as model.jax")
    export.add_argument("--best", action="store_true", help=_BEST_HELP)
    _add_own_model_flag(export)

    _add_face_flags(verify := command("verify", "test whether pairs of faces show one person"))
    verify.add_argument(
        "pairs", nargs="+", metavar="PAIRS", help="pair lists, tables or .bin files"
    )
    verify.add_argument("--images", metavar="DIR", help="the lists' images; default: beside them")
    _add_face_flags(identify := command("identify", "rank a gallery's people for each probe"))
    identify.add_argument("gallery", metavar="GALLERY", help="a folder of images per person")
    identify.add_argument("probes", metavar="PROBES", help="the images to identify, likewise")

    _add_sweep_flags(command("sweep", "train a grid of options over seeds", _OVERRIDES_HELP))
    _add_tabulate_flags(command("tabulate", "make a finished sweep's table and plot for a paper"))
    _add_cluster_flags(
        command("cluster", "cluster examples, from any labelled pairs", _OVERRIDES_HELP)
    )
    _add_neighbor_flags(command("neighbors", "list each example's nearest neighbours"))
    _add_ood_flags(command("ood", "fit, rank and save detectors of OOD inputs"))
    _add_flag_flags(command("flag", "flag OOD examples with a saved detector"))

    listing = command("list", "show recipes and losses, a config's options, or a folder's runs")
    subject = listing.add_mutually_exclusive_group()
    subject.add_argument("folder", nargs="?", metavar="DIR", help="show the runs below it")
    subject.add_argument("--config", metavar="PAPER:RECIPE", help="show every option's value")
    return parser


def _add_training_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config",
        metavar="PAPER:RECIPE",
        help="a recipe from `hyperspace list`, such as distarc:digits, or your own .py file; "
        "default: the config that the workdir has stored",
    )
    parser.add_argument("--workdir", required=True, metavar="DIR", help="where to write")
    parser.add_argument("--data", help=f'{_DATA_HELP}; or "digits", or a TFDS name')
    parser.add_argument("--tree", metavar="FILE", help="a label tree, or a shipped one's name")
    parser.add_argument("--pairs", metavar="FILE", help=f"for sphere_pair: {_PAIRS_HELP}")
    parser.add_argument("--profile", type=int, metavar="STEPS", help="trace this many steps")
    _add_column_flags(parser)
    _add_host_flags(parser)


def _add_sweep_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", nargs="?", metavar="FILE", help="a .toml sweep file, in place of the grid's flags")
    _add_training_flags(parser)
    for flag, purpose in (
        ("--grid", "a row per value, as in loss.margin=0.3,0.5 or 'loss.radii=[1,2],[5,10]'"),
        ("--tune", "values from which each row takes the best on validation data"),
    ):
        add(flag, action="extend", nargs="+", default=[], metavar="NAME=A,B", help=purpose)
    add("--trials", type=int, metavar="N", help="draw N from --tune, as in NAME=log:1e-4..0.1")
    add("--select", metavar="METRIC", help="what --tune chooses by; default: val/accuracy")
    add("--refit", action="store_true", help="train the final runs on the validation examples too")
    add("--seeds", nargs="+", metavar="0,1,2", help="default: the config's seed")
    add("--metrics", nargs="+", metavar="NAME", help="those to show; the first is tested")
    add("--table", metavar="NAME", help="train only this table of the sweep file")
    add("--job", metavar="I/N", help="do the share of job I, from 0, in an array of N")


def _add_tabulate_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("workdir", metavar="DIR", help="the sweep's folder")
    add("--metric", action="extend", nargs="+", metavar="NAME", help="default: the sweep's first")
    add("--rows", metavar="OPTION", help="goes down the table; default: the sweep's first")
    add("--columns", metavar="OPTION", help="goes across; default: the sweep's last")
    purpose = "what to print for an option, a value or a metric, as in arcface:ArcFace"
    add("--name", action="extend", nargs="+", default=[], metavar="OLD:NEW", help=purpose)
    purpose = "default: interval, which is the mean's 95%% confidence interval"
    add("--spread", choices=("interval", "std", "none"), default="interval", help=purpose)
    add("--digits", type=int, metavar="N", help="default: 1 for percentages, and otherwise 3")
    add("--table", metavar="NAME", help="which one, if the sweep file has several")
    purpose = "a .tex or .md table, or a .pdf, .svg or .png plot"
    add("--out", action="extend", nargs="+", default=[], metavar="FILE", help=purpose)
    add("--width", type=float, default=3.25, metavar="INCHES", help="the plot's; default: 3.25")


def _add_evaluate_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source", metavar="DATA", help=f"embeddings or text ({_FILES}), or a run folder"
    )
    parser.add_argument("--tree", metavar="FILE", help="a label tree to evaluate against")
    add = parser.add_argument_group("for embeddings").add_argument
    add("--out", metavar="DIR", help="gets results.json, plots and report.html")
    add("--metric", choices=_METRICS, help="default: cosine")
    add("--curvature", type=float, metavar="C", help="for poincare; by default it suits the norms")
    add("--extra", action="extend", nargs="+", metavar="MODULE:ATTRIBUTE", help="your evaluators")
    add("--encoder", metavar="MODEL", help=_ENCODER_HELP)
    _add_column_flags(parser)
    add = (group := parser.add_argument_group("for a run")).add_argument
    add("--best", action="store_true", help=_BEST_HELP)
    add("--data", help="other data, whose test examples are evaluated")
    add("--loss", metavar="MODULE:ATTRIBUTE", help="your own loss, if it has one")
    _add_own_model_flag(group)
    add("--against", metavar="RUN", help="compares the two by McNemar's test")
    add("--against-loss", metavar="MODULE:ATTRIBUTE", help="as --loss, for that run")
    add("--against-model", metavar="MODULE:ATTRIBUTE", help="as --model, for that run")
    _add_host_flags(parser)


def _add_column_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("for a table").add_argument
    add("--label-column", metavar="NAME", help="the labels; default: label")
    add("--id-column", metavar="NAME", help="the examples' names; default: id, or one like it")
    add("--input-column", metavar="NAME", help="texts or images; default: text, path or the like")
    purpose = "those that are not features; output tables repeat them"
    add("--ignore-columns", action="append", metavar="A,B", help=purpose)
    purpose = "leave out their rows, or give them the training rows' mean; default: refuse them"
    add("--empty-cells", choices=("drop", "fill"), help=purpose)


def _add_host_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("many hosts, each of which runs the same command")
    either = group.add_mutually_exclusive_group().add_argument
    either("--distributed", action="store_true", help="let JAX detect Cloud TPU or Slurm")
    either("--coordinator", metavar="HOST:PORT", help="or else: the address of process 0")
    group.add_argument("--num-processes", type=int, metavar="N")
    group.add_argument("--process-id", type=int, metavar="I")


def _add_dry_run_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--config", required=True, metavar="PAPER:RECIPE", help="a recipe, or your own .py file")
    add("--topology", required=True, metavar="KIND:GRID", help="such as h100:8 or v5e:8x8")
    add("--classes", type=int, metavar="N", help="default: those of the recipe's data")
    add("--input-shape", metavar="112,112,3", help="of one example; default: the recipe's data's")


def _add_applying_flags(parser: argparse.ArgumentParser, output: str) -> None:
    _add_model_flags(parser)
    parser.add_argument("data", metavar="DATA", help=_DATA_HELP)
    parser.add_argument("--out", required=True, metavar="FILE", help=output)
    _add_column_flags(parser)
    _add_skip_flag(parser)


def _add_model_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a run folder, or weights such as timm/resnet18.a1_in1k")
    add("--image-size", type=int, metavar="PIXELS", help="for weights; default: their own")
    add("--max-tokens", type=int, metavar="N", help="where a text encoder's weights cut a text")
    add("--prefix", metavar="TEXT", help='what they get before each text, such as "query: "')
    add("--best", action="store_true", help=_BEST_HELP)
    _add_own_model_flag(parser)


def _add_own_model_flag(parser: Any) -> None:
    purpose = "the run's model, if it is your own"
    parser.add_argument("--model", dest="own_model", metavar="MODULE:ATTRIBUTE", help=purpose)


def _add_skip_flag(parser: argparse.ArgumentParser) -> None:
    purpose = "count and pass over images that cannot be read"
    parser.add_argument("--skip-unreadable", dest="skip", action="store_true", help=purpose)


def _add_face_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    _add_model_flags(parser)
    add("--flip", action="store_true", help="average each embedding with its mirror image's")
    add("--metric", choices=("cosine", "euclidean"), default="cosine", help="default: cosine")
    add("--out", metavar="DIR", help="gets results.json, and any plot")


def _add_cluster_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", metavar="DATA", help=f"the examples ({_FILES}); labels are not needed")
    add("--pairs", metavar="FILE", help=f"{_PAIRS_HELP}; without it, k-means is used")
    add("--out", required=True, metavar="DIR", help="gets clusters.csv; with pairs, a run folder")
    add("--clusters", type=int, metavar="K", help="how many there are; default: inferred")
    add("--encoder", metavar="MODEL", help=_ENCODER_HELP)
    _add_column_flags(parser)
    add(
        "--config",
        default="sphere_pair:vectors",
        metavar="PAPER:RECIPE",
        help="default: %(default)s",
    )
    _add_host_flags(parser)


def _add_graph_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("graph", metavar="FILE", help="a table of child and parent, a tree file, or mammals")
    add("--out", required=True, metavar="DIR", help="gets the points, results and pictures")
    add("--dim", type=int, default=10, help="default: 10; pictures are clearest with 2")
    add("--metric", choices=("poincare", "euclidean"), default="poincare", help="default: poincare")
    add("--link-fraction", type=float, default=0.0, metavar="F", help="of the pairs, to predict")
    add("--epochs", type=int, help="default: 100, or as many more as 3,000 steps take")
    add("--seed", type=int, default=0, help="default: 0")


def _add_neighbor_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", metavar="DATA", help=_DATA_HELP)
    add("--queries", metavar="FILE", help="whose neighbours in DATA to list; default: DATA's own")
    add("--run", metavar="RUN", help="a run folder or pretrained weights, to embed both first")
    add("--k", type=int, default=5, help="how many for each; default: 5")
    add("--out", required=True, metavar="FILE", help="the CSV file to write")
    purpose = "default: the run's, or else cosine"
    add("--metric", choices=_METRICS, help=purpose)
    _add_own_model_flag(parser)
    _add_column_flags(parser)


def _add_ood_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="DATA", help=f"embeddings or text ({_FILES}), or a run folder")
    add("--out", required=True, metavar="DIR", help="where to write")
    add(
        "--detector",
        action="extend",
        nargs="+",
        metavar="NAME",
        help="such as knn or 'hac(k=50)'; default: all",
    )
    add(
        "--keep",
        type=float,
        default=0.95,
        help="the fraction of in-distribution examples to accept; default: 0.95",
    )
    add(
        "--near",
        action="extend",
        nargs="+",
        metavar="SET",
        help="the OOD sets that are near; adds means over these, and over the others as far",
    )
    add(
        "--hold-out-classes",
        type=int,
        default=0,
        metavar="N",
        help="rank the detectors by treating N classes as OOD",
    )
    _add_column_flags(parser)
    add("--encoder", metavar="MODEL", help=_ENCODER_HELP)
    add("--study-hac", action="store_true", help="plot hac's AUROC against k and the height rule")
    add("--seed", type=int, default=0, help="chooses calibration examples and held-out classes")
    add("--data", help="for a run: its data, if that has moved or has new OOD sets")
    add("--loss", metavar="MODULE:ATTRIBUTE", help="for a run: your own loss, if it has one")
    _add_own_model_flag(parser)


def _add_flag_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("detector", metavar="DETECTOR", help="a file from a detectors/ folder")
    add("data", metavar="DATA", help=_DATA_HELP)
    _add_skip_flag(parser)
    add("--out", required=True, metavar="FILE", help="the CSV file to write")
    add("--array", metavar="NAME", help=_ARRAY_HELP)
    _add_column_flags(parser)
    add("--scorer", metavar="MODULE:ATTRIBUTE", help="your own detector's class, if it is one")
    add("--loss", metavar="MODULE:ATTRIBUTE", help="for odin: the run's loss, if it is your own")
    _add_own_model_flag(parser)
    kind = parser.add_mutually_exclusive_group().add_argument
    kind(
        "--run", metavar="RUN", help="embeds the examples; default: the run that holds the detector"
    )
    kind("--embedded", action="store_true", help="the examples are that run's embeddings already")
