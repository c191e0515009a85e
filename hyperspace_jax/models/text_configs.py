"""Reads from the `.json` files beside a text encoder how it is built, and how it pools."""

import dataclasses
from pathlib import Path
from typing import Any, Protocol

from hyperspace_jax.data import texts
from hyperspace_jax.errors import UserError, listing
from hyperspace_jax.models.bert import POOLINGS
from hyperspace_jax.models.weight_configs import Description, Json, require_fields, unsupported

_FIXED: Json = {"hidden_act": "gelu", "activation": "gelu", "is_decoder": False}
_FIXED |= {"position_embedding_type": "absolute"}
_DISTILBERT = ("dim", "hidden_dim", "n_heads", "n_layers")
_BERT = ("hidden_size", "intermediate_size", "num_attention_heads", "num_hidden_layers")
_OLD_POOLINGS = {"mean_tokens": "mean", "cls_token": "cls", "max_tokens": "max"}


class Source(Protocol):
    def json(self, file: str, *, may_lack: bool = False) -> Any: ...

    def file(self, file: str) -> Path: ...


def describe(name: str, config: Json, source: Source) -> Description:
    """As sentence-transformers does, it takes the mean of a model that says nothing else."""
    require_fields(name, config, _FIXED)
    modules = source.json("modules.json", may_lack=True) or []
    paths = {module["type"].rpartition(".")[2]: module["path"] for module in modules}
    if odd := [kind for kind in paths if kind not in ("Transformer", "Pooling", "Normalize")]:
        raise unsupported(name, [f"the module {listing(odd)}"])
    pooling = "mean"
    if "Pooling" in paths:
        pooling = _pooling(name, source.json(f"{_inside(name, paths['Pooling'])}/config.json"))
    own = source.json("sentence_bert_config.json") if modules else {}

    positions = config["max_position_embeddings"]
    if config["model_type"].endswith("roberta"):
        positions -= config["pad_token_id"] + 1
    most = own.get("max_seq_length") or source.json("tokenizer_config.json").get("model_max_length")
    is_distilled = config["model_type"] == "distilbert"
    sizes = config["vocab_size"], positions, 0 if is_distilled else config["type_vocab_size"]
    options = {
        "pooling": pooling,
        "normalize": "Normalize" in paths,
        "sizes": (*sizes, *(config[field] for field in (_DISTILBERT if is_distilled else _BERT))),
        "epsilon": config.get("layer_norm_eps", 1e-12),
    }
    tokenizer = texts.Tokenizer(
        path=(path := source.file(texts.FILE)),
        digest=texts.digest_of(path),
        max_tokens=int(min(most or positions, positions)),
        lower_case=bool(own.get("do_lower_case")),
    )
    return Description("bert", options, tokenizer=tokenizer)


def width_of(options: Json) -> int:
    return options["sizes"][3]


def adjusted(
    tokenizer: texts.Tokenizer, options: Json, max_tokens: int | None, prefix: str | None
) -> texts.Tokenizer:
    """With a user's choices. `options` are the model's."""
    if max_tokens is not None and not 2 < max_tokens <= options["sizes"][1]:
        raise UserError(
            f"max_tokens is {max_tokens}, but must be from 3 to the model's {options['sizes'][1]}."
        )
    most, prefix = max_tokens or tokenizer.max_tokens, prefix or tokenizer.prefix
    return dataclasses.replace(tokenizer, max_tokens=most, prefix=prefix)


def _pooling(name: str, config: Json) -> str:
    """Earlier releases of sentence-transformers wrote a switch for each kind."""
    start = "pooling_mode_"
    on = [key.removeprefix(start) for key, is_on in config.items() if start in key and is_on]
    found = config.get("pooling_mode") or [_OLD_POOLINGS.get(kind, kind) for kind in on]
    found = [found] if isinstance(found, str) else found
    if len(found) != 1 or found[0] not in POOLINGS:
        raise unsupported(name, [f"the pooling {listing(found) or 'none'}"])
    return found[0]


def _inside(name: str, path: str) -> str:
    if ".." in path or Path(path).is_absolute():
        raise unsupported(name, [f"a module at {path}"])
    return path
