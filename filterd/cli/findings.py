"""A message's signals, links and files in plain words, in the terminal's language."""

from collections.abc import Iterator
from functools import partial

from filterd import language
from filterd.message import Document, Signal
from filterd.policy.signals import WORDING
from filterd.review.view import KIND_TITLES, excerpt

_say = partial(language.say, language.of_terminal())


def signal_line(signal: Signal) -> str:
    return _say(WORDING[signal.name]) + (f": {signal.detail}" if signal.detail else "")


def links_and_files(document: Document) -> Iterator[tuple[str, str]]:
    """Each line's heading and text."""
    document = excerpt(document)
    captions = {target: caption for caption, target in document.captions}
    for link in document.links:
        shown = _say("shown as {text}", text=captions[link]) if link in captions else ""
        yield _say("Link"), f"{link} ({shown})" if shown else link
    for file in document.files:
        yield _say("Attachment"), f"{file.name} ({_say(KIND_TITLES[file.kind])})".lstrip()
        for heading, values in (
            ("Holds", file.members),
            ("Link", file.links),
            ("QR code", file.codes),
        ):
            yield from ((f"  {_say(heading)}", value) for value in values)
