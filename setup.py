"""Compiles the hot loops, which are plain Python. Without a compiler they run as they are."""

from Cython.Build import cythonize
from setuptools import setup

LOOPS = [
    "filterd/text/filler.py",
    "filterd/text/reading.py",
    "filterd/classifier/terms.py",
    "filterd/classifier/scanner.py",
]

extensions = cythonize(
    LOOPS,
    build_dir="build",
    compiler_directives={"boundscheck": False, "wraparound": False, "initializedcheck": False},
)
for extension in extensions:
    extension.optional = True
setup(ext_modules=extensions)
