"""Embeddings in, named figures out. Internal."""
