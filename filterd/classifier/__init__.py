"""From examples to a model, and from a model to a score. No I/O but for its starters."""
