"""What has been found in one attached file so far, and the limits on looking further."""

from filterd.message import File, FileKind, Trait
from filterd.text.bounds import Budget
from filterd.text.visible import one_line, tidy

MAX_TEXT = 100_000
MAX_LINKS = 200
MAX_NAMES = 1000
MAX_LENGTH = 500
"""Characters kept of a link or a name."""
MAX_UNPACKED_BYTES = 128 * 2**20
MAX_PIXELS = 40_000_000
"""How many pixels of one file are searched for QR codes. Any further images are skipped."""


class Contents:
    def __init__(self, kind: FileKind) -> None:
        self.kind = kind
        self.links: list[str] = []
        self.codes: list[str] = []
        self.members: list[str] = []
        self.text_left, self.bytes_left, self.pixels_left = MAX_TEXT, MAX_UNPACKED_BYTES, MAX_PIXELS
        self._texts: list[str] = []
        self._traits: dict[Trait, str] = {}

    def add_text(self, text: str) -> None:
        if self.text_left and (text := tidy(text, Budget())[: self.text_left]):
            self._texts.append(text)
            self.text_left -= len(text)

    def note(self, trait: Trait | None, name: str) -> None:
        if trait:
            self._traits.setdefault(trait, _short(name))

    def file(self) -> File:
        return File(
            kind=self.kind,
            text="\n".join(self._texts),
            links=_listed(self.links, MAX_LINKS),
            codes=_listed(self.codes, MAX_LINKS),
            members=tuple(map(_short, self.members[:MAX_NAMES])),
            traits=tuple(self._traits.items()),
        )


def _short(name: str) -> str:
    """A long name loses its start, since the ending says what kind of file it is."""
    return _clean(name)[-MAX_LENGTH:]


def _clean(text: str) -> str:
    return one_line(text.encode(errors="replace").decode())


def _listed(links: list[str], most: int) -> tuple[str, ...]:
    return tuple(_clean(link[:MAX_LENGTH]) for link in list(dict.fromkeys(links))[:most])
