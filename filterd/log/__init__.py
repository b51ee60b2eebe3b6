"""The daemon's log: one JSON line for each event on standard error, never with message text."""

import json
import logging
import traceback
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import msgspec
import structlog
from structlog.typing import EventDict, FilteringBoundLogger

from filterd.log.writer import Output

output = Output(2, lambda lines: log.warning("log_dropped", lines=lines))
_encode = msgspec.json.Encoder(enc_hook=str).encode


def _line(level: str, event: str, fields: Mapping[str, object]) -> bytes:
    line = {"time": datetime.now(UTC).isoformat(), "level": level, "event": event, **fields}
    try:
        if (encoded := _encode(line)).isascii():
            return encoded + b"\n"
    except UnicodeError:
        pass
    # Escaped to ASCII, a peer's words can neither steer a terminal nor break the encoding.
    return json.dumps(line, default=str, separators=(",", ":")).encode() + b"\n"


def _render(_logger: Any, level: str, fields: EventDict) -> bytes:
    return _line(level, fields.pop("event"), fields)


log: FilteringBoundLogger = structlog.wrap_logger(
    output,
    processors=[_render],
    wrapper_class=structlog.make_filtering_bound_logger("info"),
).bind()


def log_often(event: str, fields: Mapping[str, object]) -> None:
    """`log.info` at half the cost, for the line that every message gets."""
    output.msg(_line("info", event, fields))


def log_bug(error: BaseException, **context: object) -> None:
    """Say where a bug struck, but not what it said: an exception's text may quote a message."""
    frames = traceback.extract_tb(error.__traceback__)[-6:]
    where = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames]
    log.error("bug", error=type(error).__name__, where=where, **context)


class _LibraryErrors(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        # A broken connection or a malformed request is the peer's doing.
        if isinstance(error, OSError) or type(error).__module__ == "aiohttp.http_exceptions":
            log.warning("bad_connection", library=record.name, error=type(error).__name__)
        elif error:
            log_bug(error, library=record.name)
        else:
            log.error("library", where=f"{record.pathname}:{record.lineno}")


def report_library_errors() -> None:
    """Libraries log through `logging`, and quote their input, so only the place is passed on."""
    logging.basicConfig(handlers=[_LibraryErrors(logging.ERROR)], level=logging.ERROR, force=True)
