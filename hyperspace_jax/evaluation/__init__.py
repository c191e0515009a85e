"""An `Evaluator` per subject: embeddings in; metrics, tables and plots out."""
