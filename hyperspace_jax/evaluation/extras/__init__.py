"""Evaluators that are asked for by name. Each file here is one, and defines `EVALUATOR`."""
