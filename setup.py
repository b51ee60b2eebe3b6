"""Compiles the hot modules, which are plain Python. Without a compiler they run as they are.

A module is compiled if its first line is a `# cython:` comment, which gives its directives.
"""

import os
from pathlib import Path

from Cython.Build import cythonize
from setuptools import setup

CORES = os.cpu_count() or 1

hot = [
    str(path)
    for path in sorted(Path("filterd").rglob("*.py"))
    if path.read_bytes().startswith(b"# cython:")
]
extensions = cythonize(hot, build_dir="build")
for extension in extensions:
    extension.optional = True
    if "CFLAGS" not in os.environ:
        # Python's own flags are -O3 and -g, which take much longer.
        extension.extra_compile_args = ["-O2", "-g0"]
setup(ext_modules=extensions, options={"build_ext": {"parallel": CORES}})
