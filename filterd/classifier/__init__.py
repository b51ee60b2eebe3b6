"""From examples to a model, and from a model to a score.

The only I/O is for the starters, the word lists and the model's own file.
"""
