"""Measuring the classifier on labelled messages that it was not taught. No store is touched."""
