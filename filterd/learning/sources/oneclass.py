"""The examples under one path that is given as --ham or --spam.

What would teach noise or the other label is left out with a note, or raises `InputError`.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from msgspec.structs import replace

from filterd.config import MailSettings
from filterd.errors import InputError
from filterd.learning.sources import folders, formats, mailstore, stored
from filterd.learning.sources.files import Source, opened
from filterd.learning.sources.tables import Found, TableReader
from filterd.message import Example, Label
from filterd.text.mail.document import read_mail

_MOST_NAMED = 10


class OneClass:
    """Reads one path, once."""

    def __init__(
        self, label: Label, tables: TableReader, mail: MailSettings, encoding: str, dated: bool
    ) -> None:
        self._label, self._tables, self._mail = label, replace(tables, label=label), mail
        self._encoding, self._dated = encoding, dated
        self._taught = tables.default_taught
        self._found: Found = []
        self._mails_left_out: Counter[str] = Counter()
        self._folders_left_out: defaultdict[str, list[Path]] = defaultdict(list)

    def read(self, path: str, named: Collection[Path]) -> Found:
        """Read the examples under `path`.

        `named` has all the command's paths, resolved. A folder that is skipped here but is among
        them will be read anyway, so it gets no note.
        """
        others: dict[str, str] = {}
        for file in folders.files(path, self._wanted):
            with opened(file, self._encoding) as source:
                if not source.head:
                    continue
                if mailstore.is_mail(source) or folders.in_maildir(file):
                    self._take_mail(source)
                elif file == path:
                    self._found += self._tables.read(source)
                else:
                    others[file] = formats.foreign(source)
        if self._found or self._mails_left_out:
            self._note_others(others)
        else:
            self._take_others(path, others)
        for why, entries in self._folders_left_out.items():
            if names := [
                folders.readable(str(entry.relative_to(path)))
                for entry in entries
                if entry.resolve() not in named
            ]:
                self._tables.note(f"{path}: left out {_listed(names, _MOST_NAMED)}, {why}")
        for why, count in self._mails_left_out.items():
            self._tables.note(f"{path}: left out {count:,} mail{'s' * (count > 1)} {why}")
        if not self._found:
            self._tables.note(f"{path}: holds no messages")
        return self._found

    def _wanted(self, entry: Path) -> bool:
        if folders.holds_other_class(entry, self._label):
            what = "junk or trash" if self._label == "ham" else "ham"
            why = f"named as {what}; to read one, give its own path"
        elif folders.hidden(entry) and entry.is_dir() and folders.is_maildir(entry):
            why = "as a Maildir's own mail is in cur and new; to read one, give its own path"
        else:
            return not folders.hidden(entry)
        self._folders_left_out[why].append(entry)
        return False

    def _take_mail(self, source: Source) -> None:
        if cause := formats.foreign_to_mail(source):
            raise source.error(cause)
        for _, raw, deleted in mailstore.split(source, self._mail.max_bytes):
            if deleted:
                self._mails_left_out["marked deleted"] += 1
            elif self._label == "ham" and stored.filed_as_junk(raw):
                self._mails_left_out["that Gmail labels as spam or trash"] += 1
            else:
                # A mail with no date is taken to have come with the one before it.
                self._taught = (mailstore.arrival(raw) if self._dated else None) or self._taught
                document = read_mail(stored.unwrapped(raw), self._mail.subject_tag)
                example = Example(document, self._label, self._taught)
                self._found.append((self._tables.channel or "mail", example))

    def _note_others(self, others: dict[str, str]) -> None:
        """A mail program keeps indexes and attachments in its folders, and they are not mail."""
        by_cause = defaultdict(list)
        for file, cause in others.items():
            by_cause["" if cause == formats.NOT_TEXT else cause].append(file)
        for cause, files in by_cause.items():
            why = f"it {cause}" if cause else "not mail like the rest of the folder"
            self._tables.note(f"{_listed(files, 1)}: left out, as {why}")

    def _take_others(self, path: str, others: dict[str, str]) -> None:
        # Report a recognised format first. It says more than the binary index that lies beside it.
        for file, cause in others.items():
            if cause not in ("", formats.NOT_TEXT, formats.WORKBOOK_OR_ZIP):
                raise InputError(f"{file}: {cause}")
        for file in others:
            with opened(file, self._encoding) as source:
                if self._tables.channel == "mail" and source.suffix in ("", ".txt"):
                    self._take_mail(source)
                else:
                    self._found += self._tables.read(source)
        if others and not self._tables.channel and len(self._found) > len(others):
            self._tables.note(
                f"{path}: each line is a message; if each file is a mail, give --channel mail"
            )


def _listed(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if names[most:] else "")
