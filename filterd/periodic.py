"""Background work that must outlive its own failures."""

import asyncio
from collections.abc import Awaitable, Callable
from types import TracebackType

from filterd import metrics
from filterd.errors import FilterdError
from filterd.log import log, log_bug


class Job:
    """Wraps each attempt at a job, and swallows its exception.

    Every failure is counted, but the log has a line only when the job starts or stops failing.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self.failing = False

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> bool:
        if error is None:
            if self.failing:
                log.info("recovered", chore=self._name)
        elif not isinstance(error, Exception):
            return False
        else:
            metrics.count_error(self._name)
            if not self.failing and isinstance(error, FilterdError):
                log.warning("failing", chore=self._name, error=str(error))
            elif not self.failing:
                log_bug(error, chore=self._name)
        self.failing = error is not None
        return True


async def repeat(name: str, seconds: float, work: Callable[[], Awaitable[None]]) -> None:
    job = Job(name)
    while True:
        with job:
            await work()
        await asyncio.sleep(seconds)
