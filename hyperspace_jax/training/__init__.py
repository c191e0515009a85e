"""The one training loop. It knows no file, plot or paper."""
