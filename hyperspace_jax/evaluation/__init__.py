"""Embeddings in, named metrics out. Internal."""
