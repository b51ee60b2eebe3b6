"""Recognising, by their first bytes, the kinds of file that cannot be read here.

Read as lines of text or as a mail, such a file would teach noise. So it is refused, with an error
that names its format and says how to convert it.
"""

import re

from filterd.learning.sources.files import NUL_IN_FIRST_LINE, OLD_OFFICE_FILE, OLE, ZIP, Source

TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl")
NOT_TEXT = (
    "is not text, mail or a table; save its messages as .eml, mbox or .csv, "
    "or give --encoding if it is UTF-32, or UTF-16 with no byte order mark"
)

WORKBOOK_OR_ZIP = "is a zip archive or an Office file; unpack it, or save it as .eml or .csv"

_DOVEADM = "copy the mail to a plain Maildir with `doveadm backup -u USER maildir:DIR`"
_AS_TEXT = "save the messages' text as .csv, or as .txt with one on each line"
_AS_MBOX = "export the mail from its program as mbox or .eml"
_OUTLOOK_MESSAGE = "an Outlook .msg file; convert it to .eml with `msgconvert`"

_SIGNATURES = {
    rb"[12] M[0-9a-f]+ C[0-9a-f]+\n": f"Dovecot's mdbox or sdbox storage; {_DOVEADM}",
    rb"Dovecot-LZ4": f"mail that Dovecot compressed with LZ4; turn that off, and {_DOVEADM}",
    rb"CRYPTED\x03\x07": f"mail that Dovecot encrypted; turn that off, and {_DOVEADM}",
    rb"!BDN": "an Outlook PST or OST file; convert it to mbox with `readpst -r`",
    rb"\xcf\xad\x12\xfe": "an Outlook Express .dbx file; convert it to .eml with `undbx`",
    rb"\x78\x9f\x3e\x22": "a winmail.dat (TNEF) file; give the mail that it came in",
    rb"\x01\x01\x01\x01\r?\n|BABYL OPTIONS:": f"an MMDF or Babyl mailbox; {_AS_MBOX}",
    rb"// <!-- <mdb:mork": "a Thunderbird index; its mail is in the file without .msf",
    OLE: OLD_OFFICE_FILE,
    rb"7z\xbc\xaf|Rar!\x1a|.{257}ustar[\0 ]": "a 7z, RAR or tar archive; unpack it first",
    rb"\x04\x22\x4d\x18": "compressed with LZ4; unpack it with `lz4 -d`",
    rb"\x1f\x8b|\x28\xb5\x2f\xfd|\xfd7zXZ": "compressed twice; unpack it first",
    rb"SQLite format 3\0": "an SQLite database; export the messages with `sqlite3 -header -csv`",
    rb"PGDMP|PAR1\x15|....Standard (?:Jet|ACE) DB": "a database; export the messages as .csv",
    rb"(?:--[^\n]*\n){0,3}-- (?:MySQL|MariaDB|PostgreSQL)[ a-z]* dump|PRAGMA \w+ ?="
    rb"|BEGIN TRANSACTION;|CREATE TABLE [^\n]*\(|INSERT INTO [^\n]*VALUES": (
        "an SQL dump; load it, and export the messages as .csv"
    ),
    rb"\s*%PDF-\d": f"a PDF; {_AS_TEXT}",
    rb"%!PS|\{\\rtf|\\documentclass": f"a PostScript, RTF or TeX document; {_AS_TEXT}",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*|BM....\0\0\0\0|RIFF....WEBP|/\* XPM"
    rb"|\0\0..ftyp(?:hei|avif|mif)|P[1-6]\n(?:#|\d+ \d+\s)": (
        f"an image; give the mail that it came in, or {_AS_TEXT}"
    ),
    rb"(?i:BEGIN:V(?:MSG|CARD|CALENDAR))": f"a vMessage, vCard or iCalendar file; {_AS_TEXT}",
    rb"-----BEGIN [A-Z ]+-----": "a key or an encrypted message; give the decrypted mail",
    rb"begin [0-7]{3} [^\n]+\nM|(?:[A-Za-z0-9+/]{60,76}\r?\n){3}": (
        "in base64 or uuencoding; decode it first"
    ),
    rb"\s*(?:<[?!][^>]*>\s*){0,9}<(?:smses|allsms)\b": (
        "an SMS backup in XML; write the body of each <sms> to a .csv file, headed text"
    ),
    rb"\s*(?:<[?!][^>]*>\s*){0,9}(?i:<!doctype html|<html\b)": (
        f"an HTML page; save a mail as .eml, or {_AS_TEXT}"
    ),
    rb"\s*(?:<\?xml|<!DOCTYPE)": f"XML; {_AS_TEXT}",
}
_FORMATS = [(re.compile(start, re.DOTALL), what) for start, what in _SIGNATURES.items()]

# A spam comment may well begin with a link or with emphasis, so those tags do not count as markup.
_ELEMENT = re.compile(
    rb"\s*(?:<!--|<(?!(?:[abiu]|em|strong|img|br|font|span)\b)([a-z][\w:.-]{0,40})"
    rb"(?:\s[^<>]*)?>(?:\s*<|.*</\1>))",
    re.IGNORECASE | re.DOTALL,
)
_MARKUP_SUFFIXES = ".htm .html .xhtml .xml .svg .md .markdown .rst .tex .yaml .yml .toml .sql"
_HEADER = re.compile(rb"(?!BEGIN:)(?:From [ -~]*|[A-Za-z][\w-]{1,80}:[^\0\r\n]*)[\r\n]")
_CONTROLS = bytes([*range(0x01, 0x09), *range(0x0E, 0x1B), *range(0x1C, 0x20)])


def foreign(source: Source) -> str:
    """Why the file cannot be read, worded to follow its name. Empty if it may be text or mail."""
    start = source.start()
    if start.startswith(ZIP):
        return WORKBOOK_OR_ZIP
    if start.startswith(OLE) and (
        source.suffix == ".msg" or "__substg1.0_".encode("utf-16-le") in start
    ):
        return f"is {_OUTLOOK_MESSAGE}"
    if what := next((what for pattern, what in _FORMATS if pattern.match(start)), ""):
        return f"is {what}"
    # A tenth of compressed or encrypted bytes are controls. Text has a stray one at most.
    controls = len(start) - len(start.translate(None, _CONTROLS))
    binary = controls > max(1, len(start) / 40) or start.count(0) > len(start) / 4
    return NOT_TEXT if binary or NUL_IN_FIRST_LINE.match(start) else ""


def foreign_to_mail(source: Source) -> str:
    """Like `foreign`, for a file that should be mail. After a header, any bytes may follow."""
    if source.is_wide():
        return "is mail in UTF-16; save it as .eml, or convert it to UTF-8 with `iconv`"
    return "" if _HEADER.match(source.start()) else foreign(source) or markup(source)


def markup(source: Source) -> str:
    """Like `foreign`, for markup. In a file with no labels, its lines would pass for messages."""
    if source.suffix in _MARKUP_SUFFIXES.split():
        return f"is {source.suffix[1:].upper()} markup, going by its name; {_AS_TEXT}"
    if source.suffix not in TABLE_SUFFIXES and _ELEMENT.match(source.start()):
        return f"is HTML or XML markup; {_AS_TEXT}"
    return ""
