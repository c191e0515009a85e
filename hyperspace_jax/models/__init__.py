"""Flax NNX networks that turn inputs into embeddings. Internal; configs name them."""
