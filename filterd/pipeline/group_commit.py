"""Group commit: the copies that arrive during one write to disk share the next.

A copy that is not on disk is reported as `UnavailableError`.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from filterd.errors import UnavailableError
from filterd.log import log_bug, output
from filterd.store import Store
from filterd.store.quarantine import Copy

MAX_WAITING_BYTES = 256 * 2**20
MAX_WAITING_COPIES = 50_000
TAGGED_DELAY = 0.25
"""Nobody waits for a tagged copy, so it is delayed this long to share a commit with others."""

SPACING = {"mail": 0.010, "sms": 0.002}
"""The least time between commits while several messages are being held at once, since a commit
costs as much CPU as ten copies in it. A client that sends one at a time is not slowed."""

COMMIT_SECONDS = 20
"""A commit that takes longer counts as failed. If it succeeds later, the retry is a duplicate."""

FAILING_SECONDS = 10
"""How long after a failed hold the health check still reports it."""

Done = Callable[[UnavailableError | None], None]
_Batch = list[tuple[Copy, Done]]


class GroupCommit:
    def __init__(self, store: Store, limit: Callable[[], int]) -> None:
        self._store, self._limit = store, limit
        self._loop = asyncio.get_running_loop()
        self._thread = ThreadPoolExecutor(1, "commit")
        self._waiting: _Batch = []
        self._bytes = 0
        self._due = 0.0
        self._shared = 0.0
        """When the last commit began, if it had several holds."""
        self._hung = False
        self._failing_until = 0.0
        self._timer: asyncio.Handle | None = None
        self._writing: asyncio.Future[set[str]] | None = None

    def keep(self, copy: Copy, done: Done) -> None:
        """Call `done` with nothing once the copy is on disk, or else with the failure."""
        too_much = self._bytes + copy.size > MAX_WAITING_BYTES and self._waiting
        if self._hung or too_much or len(self._waiting) >= MAX_WAITING_COPIES:
            done(UnavailableError("the store is not keeping up"))
            return
        self._waiting.append((copy, done))
        self._bytes += copy.size
        if copy.kept == "held":
            due = self._shared + SPACING[copy.message.channel]
        else:
            due = self._loop.time() + TAGGED_DELAY
        if due < self._due or len(self._waiting) == 1:
            self._due = due
            self._schedule()

    def failing(self) -> bool:
        """Whether the store hangs, or the last hold failed a short while ago."""
        return self._hung or self._loop.time() < self._failing_until

    async def finish(self) -> None:
        while (self._waiting or self._writing) and not self._hung:
            self._write()
            await asyncio.sleep(0.01)

    def _schedule(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._waiting and not self._writing:
            self._timer = self._loop.call_later(max(self._due - self._loop.time(), 0), self._write)

    def _write(self) -> None:
        if self._writing or not self._waiting:
            return
        batch, self._waiting, self._bytes = self._waiting, [], 0
        copies = [copy for copy, _ in batch]
        shared = sum(copy.kept == "held" for copy in copies) > 1
        self._shared = self._loop.time() if shared else 0
        self._writing = self._loop.run_in_executor(
            self._thread, self._store.quarantine.keep, copies, self._limit()
        )
        deadline = self._loop.call_later(COMMIT_SECONDS, self._give_up, batch)
        self._writing.add_done_callback(partial(self._written, batch, deadline))

    def _give_up(self, batch: _Batch) -> None:
        self._hung = True
        batch += self._waiting
        self._waiting, self._bytes = [], 0
        self._conclude(batch, {copy.id for copy, _ in batch}, "the store does not answer")

    def _written(
        self, batch: _Batch, deadline: asyncio.TimerHandle, write: asyncio.Future[set[str]]
    ) -> None:
        deadline.cancel()
        self._writing, self._hung = None, False
        self._schedule()
        try:
            refused, cause = write.result(), "the quarantine is full"
        except Exception as error:
            refused, cause = {copy.id for copy, _ in batch}, str(error)
            if not isinstance(error, UnavailableError):
                cause = "the store failed"
                log_bug(error)
        self._conclude(batch, refused, cause)

    def _conclude(self, batch: _Batch, refused: set[str], cause: str) -> None:
        with output.gathered():
            for copy, done in batch:
                failed = copy.id in refused
                if copy.kept == "held":
                    self._failing_until = self._loop.time() + FAILING_SECONDS if failed else 0
                done(UnavailableError(cause) if failed else None)
        batch.clear()
