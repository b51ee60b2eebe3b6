"""The schema, as steps that run in the order of their file names.

A released step is never edited. A store that has had a step unknown here is refused.
"""

import importlib
import pkgutil
from collections.abc import Callable, Iterable

from filterd.errors import InputError
from filterd.store.engine import Schema


def steps() -> dict[str, Callable[[Schema], None]]:
    names = sorted(module.name for module in pkgutil.iter_modules(__path__))
    return {name: importlib.import_module(f"{__name__}.{name}").migrate for name in names}


def refuse_newer(applied: Iterable[str]) -> None:
    if unknown := sorted(set(applied) - set(steps())):
        raise InputError(
            f"the store was written by a newer filterd (its format has {unknown[-1]}); "
            "upgrade filterd, or restore a backup made by this version"
        )
