"""What the compiled loops use of Cython's pure Python mode, as it behaves uncompiled."""

import builtins
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, overload

_T = TypeVar("_T")

compiled: bool
# These two are also the types of arrays, as in `int[::1]`, which mypy has no words for.
int: Any
longlong: Any
const: Any
bint: TypeAlias = builtins.int
double: TypeAlias = float
long: TypeAlias = builtins.int
Py_UCS4: TypeAlias = str
uint: TypeAlias = builtins.int
ulonglong: TypeAlias = builtins.int
void: TypeAlias = None

@overload
def declare(
    kind: type[builtins.int], value: object = ..., *, visibility: str = ...
) -> builtins.int: ...
@overload
def declare(kind: object, value: object = ..., *, visibility: str = ...) -> Any: ...
def boundscheck(on: bool) -> Callable[[_T], _T]: ...
def cclass(made: _T) -> _T: ...
def ccall(function: _T) -> _T: ...
def cfunc(function: _T) -> _T: ...
def final(made: _T) -> _T: ...
def inline(function: _T) -> _T: ...
def exceptval(*, check: bool) -> Callable[[_T], _T]: ...
