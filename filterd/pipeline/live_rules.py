"""Keeping a process's rules up with the store.

The node keeps its index of the rules in the state folder, and beside it the few that have changed
since. So a process starts without reading a million rules, and has them while the store is down.
A file that is missing, damaged or from another store is built again. Every call blocks.
"""

import zlib
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct

from filterd import state
from filterd.errors import UnavailableError
from filterd.policy.index import Index, Packed
from filterd.policy.rulebook import Rulebook
from filterd.store import Store
from filterd.store.rules import Changes, Version

FORMAT = 2
"""Raise this with any change to how a key is hashed, or to the files."""
MAX_RECENT = 1000
"""More changed rules than this are merged into the index."""

_T = TypeVar("_T")


class _Base(Struct):
    version: Version
    packed: Packed


class LiveRules:
    """With `read_only` no file is written."""

    def __init__(self, folder: Path, *, read_only: bool) -> None:
        self._base_file, self._changes_file = folder / "rules.index", folder / "rules.changes"
        self._read_only = read_only
        self._version: Version | None = None
        self._base = Index(Packed())
        self._seen: int | None = None
        self.book = Rulebook()

    def refresh(self, store: Store, serial: int) -> None:
        """`serial` is the store's counter of changes to the rules."""
        if serial == self._seen:
            return
        with ExitStack() as stack:
            if not self._read_only:
                # Workers take turns, so that one builds the index and the others read it.
                with suppress(UnavailableError):
                    stack.enter_context(state.lock(self._base_file.with_suffix(".lock")))
            changes = self._changes(store)
            if not _are_few(changes) and self._load_base():
                changes = self._changes(store)
            if not (changes and _are_few(changes)):
                changes = self._rebuild(store, changes)
            self._apply(changes)
            self._write(self._changes_file, changes)
        self._seen = serial

    def _rebuild(self, store: Store, changes: Changes | None) -> Changes:
        if changes:
            base = _Base(changes.until, self._base.packed.changed(changes.ids, changes.rules))
        else:
            with store.rules.every() as (version, rules):
                base = _Base(version, Packed.of(rules))
        self._adopt(base)
        self._write(self._base_file, base)
        return _no_changes(base.version)

    def load_copy(self) -> None:
        """Go by the node's own files, since the store does not answer."""
        if self._seen is None and self._load_base() and self._version:
            changes = _read(self._changes_file, Changes)
            fits = changes and changes.since == self._version
            self._apply(changes if changes and fits else _no_changes(self._version))

    def _changes(self, store: Store) -> Changes | None:
        return self._version and store.rules.changes(self._version)

    def _load_base(self) -> bool:
        if base := _read(self._base_file, _Base):
            self._adopt(base)
        return bool(base)

    def _adopt(self, base: _Base) -> None:
        if base.version != self._version:
            self._version, self._base = base.version, Index(base.packed)

    def _apply(self, changes: Changes) -> None:
        self.book = Rulebook(self._base, Index(Packed.of(changes.rules)), changes.ids)

    def _write(self, file: Path, content: Struct) -> None:
        if not self._read_only:
            data = msgspec.msgpack.encode(content)
            # On a full disk the rules still serve, from memory.
            with suppress(UnavailableError):
                state.write(file, _checksum(data) + data)


def _are_few(changes: Changes | None) -> bool:
    return changes is not None and len(changes.ids) <= MAX_RECENT


def _no_changes(version: Version) -> Changes:
    return Changes(version, version, frozenset(), [])


def _checksum(data: bytes | memoryview) -> bytes:
    return zlib.crc32(data, FORMAT).to_bytes(4)


def _read(file: Path, shape: type[_T]) -> _T | None:
    with suppress(OSError, msgspec.DecodeError):
        data = memoryview(file.read_bytes())
        if data[:4] == _checksum(data[4:]):
            return msgspec.msgpack.decode(data[4:], type=shape)
    return None
