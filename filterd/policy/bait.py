"""The signals in what a message offers to open: its files, its links and its images."""

import re
from collections.abc import Iterator
from urllib.parse import unquote

from filterd.message import Document
from filterd.policy.origin import Finding
from filterd.text.domains import registered
from filterd.text.files.kinds import PROGRAMS
from filterd.text.fold import fold_letters, fold_text
from filterd.text.links import links_in, sure_links, target, without_links

FEW_LETTERS = 45
"""In bytes of UTF-8, so about fifteen Chinese characters or nine English words."""
MAX_CAPTIONS = 200

_NOTE = 5000
"""How much of a text is searched for what it says of a file or a link."""
# These are matched against folded text, in which kana have lost their voicing marks.
_PASSWORD = re.compile(
    r"(?:密码|解压码|口令|ハスワート|password|passcode|\bpass\b|\bpwd?\b)"
    r"(?:[^.。,;!?:\n]{0,40}?(?:[:是为は=]|\bis\b))?[\s:\"'“‘「【\[(]*+"
    r"(?:(?=[a-z@#_-]*+\d)[\w@#-]{3}|(?<=[:\"'“‘「【\[] |.[:\"'“‘「【\[])[a-z]{3,}+(?! [a-z]))",
    re.ASCII,
)
_SOFTWARE = re.compile(
    r"安装|客户端|软件|程序|驱动|固件|版本|插件|工具|应用|补丁|patch|install|software|release|version|driver"
    r"|firmware|binar|build|client|windows|android|linux|mac ?os|\bapp\b|インストール|アフリ"
)
_FILE_ENDINGS = (".md", ".mov", ".pl", ".py", ".rs", ".sh", ".so", ".zip")
"""These are top-level domains too."""


def findings(document: Document, ours: frozenset[str]) -> Iterator[Finding]:
    """`ours` are the domains that this message has no right to."""
    for domain, link in sure_links(document):
        name = link.path.rpartition("/")[2]
        if "." in name and name.rpartition(".")[2] in PROGRAMS:
            yield "program_link", f"{domain} {unquote(name)}"
            if not _SOFTWARE.search(without_links(_note(document))):
                yield "unannounced_program", unquote(name)
            break
    for caption, link_target in document.captions[:MAX_CAPTIONS]:
        yield from _misleading(caption, link_target, ours)
    if document.files or document.has_images:
        yield from _in_files(document)


def _note(document: Document) -> str:
    texts = (document.subject, document.text, document.asides, *document.attachments[:10])
    return fold_text("\n".join(text[:_NOTE] for text in texts))


def _misleading(caption: str, link: str, ours: frozenset[str]) -> Iterator[Finding]:
    named = [each.host for each in links_in(caption) if not each.host.endswith(_FILE_ENDINGS)]
    shown = next(filter(registered, named), "")
    reached = links_in(target(link)) if shown and "//" in link.replace("\\", "/") else []
    if not reached or registered(reached[0].host) in (registered(shown), *ours):
        return
    # A link checker wraps the true address in its own.
    if not re.search(f"(?:./+|=){re.escape(shown)}", unquote(link).lower().partition("?")[2]):
        yield "misleading_link", f"{shown} → {reached[0].host}"
        if registered(shown) in ours:
            yield "own_link", shown


def _in_files(document: Document) -> Iterator[Finding]:
    files = document.files
    for trait, name in (each for file in files for each in file.traits):
        if trait != "encrypted":
            yield trait, name
        elif _PASSWORD.search(_note(document)):
            yield "password", name
    code = next((link.host for f in files for c in f.codes for link in links_in(c)), "")
    words = "".join(text[:_NOTE] for text in (document.text, *(file.text for file in files)))
    is_bare = len(fold_letters(words).encode()) < FEW_LETTERS
    if registered(code):
        yield "qr_only" if is_bare else "qr_link", code
    elif is_bare and all(file.kind == "image" for file in files):
        yield "image_only", ""
