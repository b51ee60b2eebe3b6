"""Measurements beside other filters. Run each from the top folder: python -m benchmarks.NAME."""
