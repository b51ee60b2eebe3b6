"""Run one fuzzer, guided by coverage.

    python -m fuzz NAME [-max_total_time=180] [OTHER LIBFUZZER OPTION]... [FOLDER]

NAME is a module of this folder. Its `check` raises if an input breaks a promise, and its `WORDS`,
if it has any, are put into the inputs. FOLDER keeps inputs to start from.
"""

import sys
import warnings
from importlib import import_module
from importlib.machinery import FileFinder, SourceFileLoader
from pathlib import Path
from random import Random

import atheris

PACKAGE = Path(__file__).resolve().parent.parent / "filterd"


def _source_finder(folder: str) -> FileFinder:
    """Finds filterd's source and not its compiled modules, whose branches atheris cannot see."""
    if not Path(folder).resolve().is_relative_to(PACKAGE):
        raise ImportError
    return FileFinder(folder, (SourceFileLoader, [".py"]))


def main(name: str, options: list[str]) -> None:
    sys.path_hooks.insert(0, _source_finder)
    with atheris.instrument_imports(include=["filterd", "olefile", "rarfile"]):
        target = import_module(f"fuzz.{name}")
    words = getattr(target, "WORDS", ())

    def mutate(data: bytes, max_size: int, seed: int) -> bytes:
        random = Random(seed)
        if not words or random.random() < 0.5:
            return bytes(atheris.Mutate(data, max_size))
        at = random.choice((0, len(data), random.randint(0, len(data))))
        added = random.choices(words, k=random.randint(1, 4))
        return b"".join((data[:at], *added, data[at:]))[:max_size]

    warnings.simplefilter("ignore")
    atheris.Setup([name, *options], target.check, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(sys.argv[1], sys.argv[2:])
