"""Changing a constant or a function inside a daemon that a test starts."""

import os


def patched(folder, code):
    """Return an environment in which every Python process first runs `code`."""
    (folder / "sitecustomize.py").write_text(code)
    return {**os.environ, "PYTHONPATH": str(folder)}
