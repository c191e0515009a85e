"""Turns a checked config into its parts: data, model, objective, stages and evaluators."""
