"""Embedding CLINC150's requests, beside sentence-transformers."""

from functools import partial

from benchmarks.timing import Benchmark, Work

import hyperspace_jax as hx

MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def requests(count: int) -> list[str]:
    return hx.load_data("clinc150_text")["x_test"][:count].tolist()


def ours(count: int) -> Work:
    return partial(hx.load_backbone(MODEL).embed, requests(count))


def theirs(batch_size: int, count: int) -> Work:
    from sentence_transformers import SentenceTransformer

    return partial(SentenceTransformer(MODEL).encode, requests(count), batch_size=batch_size)


BENCHMARKS = {
    "text": Benchmark(
        title="Embedding text",
        method="all-MiniLM-L6-v2 on CLINC150's test requests, from strings to arrays. The peer has "
        "its default batches of 32, and batches of 128.",
        ours=ours,
        peers={
            "sentence-transformers": partial(theirs, 32),
            "sentence-transformers at 128": partial(theirs, 128),
        },
        unit="requests",
        sizes=(4500,),
        targets={4500: 1},
        tolerance=1e-4,
    )
}
