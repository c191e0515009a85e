"""Data sources, their checks, batches and augmentation. Internal."""
