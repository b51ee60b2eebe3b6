"""The files under a folder or a Maildir, and which of its folders hold another class of mail.

A folder that cannot be listed raises `InputError`.
"""

import os
import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from filterd.errors import InputError
from filterd.learning.sources.files import STANDARD_INPUT
from filterd.learning.sources.names import is_word, label_of
from filterd.message import Label

# The names of junk and trash folders. Each is matched as a word, in lower case and without accents.
_UNWANTED_WORDS = """
    spams? junk junke?mail spam(?:mail|box|folder|verdacht) bulk trash deleted quarantined?
    phishing unwanted wastebasket recycle ^bin$ papierkorb geloscht\\w* unerwunscht\\w* werbung
    indesirables? pourriels? corbeille supprimes no.deseados? basura papelera eliminad[oa]s
    indesiderat[ao] cestino eliminat[ai] lixo lixeira excluidos indesejad[oa]s? ongewenste?
    prullenbak prullenmand verwijderde skrappost papperskorg(?:en)? borttag\\w+ uønsket
    søppel(?:post)? papirkurv(?:en)? slette[td]e? roskaposti roskakori poistetut kosz smieci
    niechcian[ae] usuniete nevyzadana ^kos$ odstranena levelszemet kuka torolt gereksiz istenmeyen
    onemsiz cop.kutusu silinmis sampah thu.rac thung.rac спам нежелательн\\w+ корзина удаленные
    небажан\\w+ кошик видалені ανεπιθυμητ\\w+ διαγραμμενα זבל אשפה المهملات المحذوفة العشوائي
"""
_UNWANTED = re.compile(
    rf"\b(?:{'|'.join(_UNWANTED_WORDS.split())})\b"
    "|垃圾|[删刪]除|回收站|废件|废纸|廢紙|[广廣]告[邮郵]件|病毒|迷惑|削除済|"
    + unicodedata.normalize("NFKD", "ミ箱|こみ箱|스팸|정크|휴지통|지운|ขยะ")
)
_DENIED = re.compile(r"\b(?:not?|non|kein) ?(?:spam|junk)\b|非垃圾")
_ACCENT = re.compile("[\u0300-\u036f\u3099]")
# RFC 3501 5.1.3: IMAP servers keep a name that is not ASCII in a modified UTF-7.
_MODIFIED_UTF7 = re.compile(r"&([A-Za-z0-9+,]+)-")
_ONE_MAIL = (".eml", ".emlx")


def files(
    path: str, wanted: Callable[[Path], bool] = lambda entry: not hidden(entry)
) -> Iterator[str]:
    """`path` itself, or the `wanted` files in the `wanted` folders under it, in order of name."""
    folder = Path(path)
    if path == STANDARD_INPUT or not os.path.isdir(path):  # noqa: PTH112 (Path.is_dir can raise)
        yield path
        return
    try:
        maildir = is_maildir(folder)
        for entry in sorted(folder.iterdir()):
            if entry.is_file():
                # What lies beside cur and new is the mail server's own index.
                if not maildir and wanted(entry):
                    yield str(entry)
            elif entry.is_dir() and not (maildir and entry.name == "tmp") and wanted(entry):
                yield from () if _leads_back(entry) else files(str(entry), wanted)
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}") from error


def _leads_back(folder: Path) -> bool:
    return folder.is_symlink() and any(folder.samefile(above) for above in folder.parents)


def hidden(entry: Path) -> bool:
    return entry.name.startswith(".")


def is_maildir(folder: Path) -> bool:
    """Whether it has `cur`, and `new` or `tmp`. Thunderbird's Maildirs have no `new`."""
    return (folder / "cur").is_dir() and any((folder / name).is_dir() for name in ("new", "tmp"))


def in_maildir(file: str | Path) -> bool:
    folder = Path(file).parent
    return folder.name in ("cur", "new") and is_maildir(folder.parent)


def holds_other_class(entry: Path, label: Label) -> bool:
    """Whether the name of a folder or a mailbox says that its mail is not all of this label."""
    # The name of a single mail is its subject or its server's, and says nothing of its class.
    if entry.is_file() and (
        entry.suffix.lower() in _ONE_MAIL or entry.parent.name in ("cur", "new")
    ):
        return False
    if label == "ham":
        return is_junk_or_trash(entry.name)
    return any(
        is_word(part) and label_of(part) == "ham" for part in readable(entry.name).split(".")
    )


def is_junk_or_trash(name: str) -> bool:
    """Whether any level of the name says so, as in `.INBOX.Junk.2024` or `[Gmail]/Spam`."""
    plain = _ACCENT.sub("", unicodedata.normalize("NFKD", readable(name).lower()))
    levels = (re.sub(r"[\W\d_]+", " ", level).strip() for level in re.split("[./]", plain))
    return any(_UNWANTED.search(level) and not _DENIED.search(level) for level in levels)


def readable(name: str) -> str:
    """A folder's name as a mail program shows it."""
    with suppress(UnicodeError):
        return _MODIFIED_UTF7.sub(
            lambda run: f"+{run[1].replace(',', '/')}-".encode().decode("utf-7"), name
        )
    return name
