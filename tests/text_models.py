"""Tiny sentence encoders with seeded weights, as sentence-transformers lays them out.

`tests/reference/text.npz` has what that library makes of `SENTENCES` with each of `KINDS`.
"""

import json
import string

import numpy as np
from safetensors.numpy import save_file

WIDTH, INNER, DEPTH, POSITIONS, MAX_TOKENS = 16, 24, 2, 48, 40
SENTENCES = [
    "Where is my card?",
    "a",
    "  Book a TABLE, for two!  ",
    "Crème brûlée 你好",
    "so " * 60,
]
WORDS = ["where", "is", "my", "card", "book", "table", "for", "two", "so", "rain", "snow", "bill"]
SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
LETTERS = [*string.ascii_lowercase, *string.digits]
VOCABULARY = [*SPECIAL, *WORDS, *LETTERS, *(f"##{letter}" for letter in LETTERS), *"?!,:"]
# The model's type, its pooling, and whether it normalises.
KINDS = {
    "mean": ("bert", "mean_tokens", True),
    "cls": ("bert", "cls_token", False),
    "max": ("distilbert", "max_tokens", False),
    "roberta": ("roberta", "mean_tokens", False),
}
_BERT = {
    "attention.self.query": (WIDTH, WIDTH),
    "attention.self.key": (WIDTH, WIDTH),
    "attention.self.value": (WIDTH, WIDTH),
    "attention.output.dense": (WIDTH, WIDTH),
    "attention.output.LayerNorm": (WIDTH,),
    "intermediate.dense": (INNER, WIDTH),
    "output.dense": (WIDTH, INNER),
    "output.LayerNorm": (WIDTH,),
}
_DISTILLED = [f"attention.{name}_lin" for name in ("q", "k", "v", "out")]
_DISTILLED += ["sa_layer_norm", "ffn.lin1", "ffn.lin2", "output_layer_norm"]


def write(folder, kind="mean", seed=0):
    model_type, pooling, normalizes = KINDS[kind]
    (folder / "1_Pooling").mkdir(parents=True, exist_ok=True)
    save_file(_weights(model_type, seed), folder / "model.safetensors", {"format": "pt"})
    config = {"model_type": model_type, "vocab_size": len(VOCABULARY), "pad_token_id": 0}
    config |= {"max_position_embeddings": POSITIONS}
    if model_type == "distilbert":
        config |= {"dim": WIDTH, "hidden_dim": INNER, "n_heads": 2, "n_layers": DEPTH}
    else:
        config |= {"hidden_size": WIDTH, "intermediate_size": INNER, "num_attention_heads": 2}
        config |= {"num_hidden_layers": DEPTH, "type_vocab_size": 2, "layer_norm_eps": 1e-5}
    modules = {"": "Transformer", "1_Pooling": "Pooling", "2_Normalize": "Normalize"}
    switches = ("mean_tokens", "cls_token", "max_tokens")
    contents = {
        "config.json": config,
        "modules.json": [
            {"idx": at, "name": str(at), "path": path, "type": f"sentence_transformers.models.{n}"}
            for at, (path, n) in enumerate([*modules.items()][: 2 + normalizes])
        ],
        "1_Pooling/config.json": {"word_embedding_dimension": WIDTH}
        | {f"pooling_mode_{name}": name == pooling for name in switches},
        "sentence_bert_config.json": {"max_seq_length": MAX_TOKENS, "do_lower_case": False},
        "tokenizer_config.json": {"tokenizer_class": "BertTokenizer", "do_lower_case": True},
        "tokenizer.json": _tokenizer(),
    }
    for name, content in contents.items():
        (folder / name).write_text(json.dumps(content))
    return folder


def requests(count=96, seed=0):
    """Texts of several lengths. One word tells the class, and the others are noise."""
    random, labels = np.random.default_rng(seed), ["rain", "snow", "bill"] * (count // 3)
    texts = [
        " ".join(random.permutation([label, *random.choice(LETTERS, random.integers(3, 8))]))
        for label in labels
    ]
    return texts, labels


def _weights(model_type, seed):
    random, is_distilled = np.random.RandomState(seed), model_type == "distilbert"
    rows = {"word": len(VOCABULARY), "position": POSITIONS, "token_type": 2}
    shapes = {
        f"embeddings.{name}_embeddings.weight": (count, WIDTH)
        for name, count in [*rows.items()][: 3 - is_distilled]
    }
    layers = {"embeddings.LayerNorm": (WIDTH,)}
    for at in range(DEPTH):
        names = _DISTILLED if is_distilled else _BERT
        start = f"{'transformer' if is_distilled else 'encoder'}.layer.{at}."
        layers |= {start + n: shape for n, shape in zip(names, _BERT.values(), strict=True)}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    return {
        name: np.float32(random.normal(len(shape) == 1 and "weight" in name, 0.3, shape))
        for name, shape in shapes.items()
    }


def _tokenizer():
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    normalizer = {"clean_text": True, "handle_chinese_chars": True, "strip_accents": None}
    return {
        "version": "1.0",
        # The hub's files have settings of their own here, which are not to be used.
        "truncation": {"max_length": 4, "strategy": "LongestFirst", "stride": 0},
        "padding": None,
        "added_tokens": [
            {"id": at, "content": token, "special": True, **flags}
            for at, token in enumerate(SPECIAL)
        ],
        "normalizer": {"type": "BertNormalizer", "lowercase": True, **normalizer},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "sep": ["[SEP]", 3], "cls": ["[CLS]", 2]},
        "decoder": None,
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": {token: at for at, token in enumerate(VOCABULARY)},
        },
    }
