"""The signals in what a message offers to open: its files, its links and its images."""

import re
from collections.abc import Iterable, Iterator
from urllib.parse import unquote

from filterd.addresses import canonical_domain
from filterd.message import Document, File
from filterd.policy.origin import Finding
from filterd.text.domains import registered
from filterd.text.files.kinds import ALSO_WORDS, PROGRAMS, SOURCE_SCRIPTS, ending, is_project, poses
from filterd.text.fold import fold_letters, fold_text
from filterd.text.links import Link, links_in, sure_links, target, without_links

FEW_LETTERS = 45
"""In bytes of UTF-8, so about fifteen Chinese characters or nine English words."""
MAX_CAPTIONS = 200
MAX_CODES = 10
LONE_SCRIPT = "lone script"
"""A finding that is not a signal: a script that is neither plainly source code nor a program."""

_NOTE = 5000
"""How much of a text is searched for what it says of a file or a link."""
# These are matched against folded text, in which kana have lost their voicing marks.
_PASSWORD = re.compile(
    r"(?:密码|解压码|口令|ハスワート|password|passcode|\bpass\b|\bpwd?\b)"
    r"(?:[^.。,;!?:\n]{0,40}?(?:[:是为は=]|\bis\b)| ?[-–—](?= )"
    r"| (?:for|to open) (?:the |this )?(?:archive|attachment|document|file|zip)\b)?"
    r"[\s:\"'“‘「【\[(]{0,40}+"
    r"(?:(?=[a-z@#_-]{0,40}+\d)[\w@#-]{3}"
    r"|(?<=[:\"'“‘「【\[] |.[:\"'“‘「【\[])[a-z]{3,}+(?! [a-z]))"
    r"|\buse (?=[a-z]{0,40}\d)\w{3,40} to (?:open|unlock|unzip|extract)\b",
    re.ASCII,
)
_PASSWORD_WORD = re.compile(
    r"(?:password is |(?:密码|解压码)[是为]? ?)"
    r"(?!(?:[a-z]{1,30}ed|same|below|above|sent|known|mine|yours?|secret|correct|incorrect|wrong"
    r"|invalid|valid|usual|coming|ready|necessary|mandatory|confidential|private|password|here"
    r"|safe|secure|personal|unique|separate|missing|pending|different)\b)"
    r"[a-z]{4,30}+ ?(?:[.。](?![a-z])|$)",
    re.ASCII,
)
"""A plain word counts if it ends the sentence, and is not one that describes a password."""
_OF_FILE = r"解压|压缩|附件|文件|文档|添付|解冻|archive|attach|\bzip\b|\brar\b|\bfiles?\b|document"
_OTHER_PASSWORD = re.compile(
    r"(?:meeting (?:id|number|(?=pass))|webinar id|zoom\.us/|join (?:\w{1,20} ){0,2}meeting|wi-?fi"
    r"|\bssid\b|user ?name|会议 ?(?:号|id|(?=密码))|入会|用户名|ミーティンク ?id)"
    rf"(?:(?!{_OF_FILE}).){{0,200}}?(?:密码|口令|ハスワート|password|passcode)"
    rf"(?![^.。,;:]{{0,20}}(?:{_OF_FILE}))"
)
"""The password of a meeting, a network or an account, with no file named near it."""
_IN_LINK = re.compile(r"(?<=[?&])(?:pwd?|pass(?:word|code)?)=")
_CODE_NAME = re.compile(
    r"(?:^|[/\\])(?:app|bundle|chunk|index|main|server|scripts?|utils?|vendors?|config|gulpfile"
    r"|[\w.-]{1,60}\.(?:min|bundle|chunk|config|spec|test|module|esm|umd|user))"
    r"(?:[.-][0-9a-f]{6,20})?\.js(?:\.gz)?$|\.ps1$",
    re.IGNORECASE,
)
"""Names that developers and their tools give. A double click only shows a .ps1 file."""
_CONSOLE = re.compile(
    r"(?:search|analytics|admin|postmaster)\.google\.com/|www\.google\.com/(?:appserve/mkt|webmasters)/"
    r"|c\.gle/|www\.bing\.com/webmasters|ziyuan\.baidu\.com/|dash\.cloudflare\.com/"
    r"|(?:dcc|account)\.godaddy\.com/|ap\.www\.namecheap\.com/|[\w.-]+\.console\.aliyun\.com/"
    r"|console\.(?:cloud\.tencent|dnspod)\.(?:com|cn)/|admin\.microsoft\.com/"
)
"""Consoles for the owners of sites. An honest link to one has the managed site as its text, and no
stranger can put a page there."""
_SHORT_LINE = re.compile(r"^.{1,60}$", re.MULTILINE)
"""A line this short was not wrapped, so its end is the end of a sentence."""
_SOFTWARE = re.compile(
    r"安装|客户端|软件|程序|驱动|固件|版本|插件|工具|应用|补丁|patch|install|software|release|version|driver"
    r"|firmware|binar|build|client|windows|android|linux|mac ?os|\bapp\b|インストール|アフリ"
)
_FILE_ENDINGS = (".md", ".mov", ".pl", ".py", ".rs", ".sh", ".so", ".zip")
"""These are top-level domains too."""
_LINKED_PROGRAMS = (PROGRAMS - ALSO_WORDS) | {"bat"}
_POSING_PROGRAMS = frozenset(("cmd", "ps1", "jar"))
"""Web pages about code have these endings too, so they count only after a document's ending."""
_ADDRESS = re.compile(r"https?://[^\s<>\"]+", re.IGNORECASE)
_FILE_KEYS = ("f", "fn", "file", "filename", "file_name", "name", "dl", "download", "attachment")
_AFTER_FILE_KEY = "|".join(f"(?<=[?&]{key}=)" for key in _FILE_KEYS)
_FILE_PARAMETER = re.compile(rf"=(?i:{_AFTER_FILE_KEY})([\w.%+/-]{{1,200}})")
"""It opens with the =, since a pattern that opens with one plain character is searched fastest."""
_WRAPPER = re.compile(
    r"(?:^|\.)(?:safelinks\.protection\.(?:outlook\.com|office365\.us)|urldefense\.(?:com|us)"
    r"|urldefense\.proofpoint\.com|mimecast\.com|mimecastprotect\.com|linkprotect\.cudasvc\.com"
    r"|secure-web\.cisco\.com|protection\.sophos\.com|trendmicro\.com)$"
)
"""The hosts of link checkers, which rewrite each link of a mail, and so those of a quoted one."""
_WRAPPED = re.compile(
    r"(?:https?:/{1,3}|[?&](?:domain|d)=(?=[a-z0-9-]{1,63}\.))(?:[^/?&#;@]{0,200}@)?([a-z0-9.-]+)"
)
_MOST_WRAPPERS, _WRAPPED_LENGTH = 4, 2000
_CONTACT_HOSTS = frozenset(
    ("u.wechat.com", "weixin.qq.com", "work.weixin.qq.com", "wa.me", "line.me", "www.linkedin.com")
)
"""A code that leads to one of these is a visiting card, as signatures have."""


def findings(document: Document, ours: frozenset[str]) -> Iterator[Finding]:
    """`ours` are the domains that this message has no right to."""
    if (links := sure_links(document)) and (download := next(_downloads(document, links), None)):
        domain, name = download
        yield "program_link", f"{domain} {name}"
        if not _SOFTWARE.search(without_links(_note(document))):
            yield "unannounced_program", name
    for caption, link_target in document.captions[:MAX_CAPTIONS]:
        yield from _misleading(caption, link_target, ours)
    if document.files or document.has_images:
        yield from _in_files(document)


def _downloads(document: Document, links: Iterable[tuple[str, Link]]) -> Iterator[tuple[str, str]]:
    """The domain and the name of each program that a link's path or query names."""
    for domain, link in links:
        # A code host shows a file under /blob/, and does not send it.
        if "." in link.path and "/blob/" not in link.path and (name := _program(link.path)):
            yield domain, name
    targets = [*document.links]
    for file in document.files:
        targets += file.links
    written = _ADDRESS.findall(document.text) if _FILE_PARAMETER.search(document.text) else ()
    for address in filter(_FILE_PARAMETER.search, (*targets, *written)):
        for name in filter(None, map(_program, _FILE_PARAMETER.findall(address)[:3])):
            yield from ((registered(link.host), name) for link in links_in(target(address))[:1])


def _program(path: str) -> str:
    name = unquote(path).rpartition("/")[2].rstrip(".")
    last = name.rpartition(".")[2].lower() if "." in name else ""
    return name if last in _LINKED_PROGRAMS or (last in _POSING_PROGRAMS and poses(name)) else ""


def _note(document: Document) -> str:
    texts = (document.subject, document.text, document.asides, *document.attachments[:10])
    return fold_text("\n".join(text[:_NOTE] for text in texts))


def _gives_password(document: Document) -> bool:
    sentences = _SHORT_LINE.sub(r"\g<0>. ", document.text[:_NOTE])
    return any(
        pattern.search(_OTHER_PASSWORD.sub(" ", _IN_LINK.sub("", text)))
        for pattern, text in ((_PASSWORD, _note(document)), (_PASSWORD_WORD, fold_text(sentences)))
    )


def _misleading(caption: str, link: str, ours: frozenset[str]) -> Iterator[Finding]:
    named = [each.host for each in links_in(caption) if not each.host.endswith(_FILE_ENDINGS)]
    shown = next(filter(registered, named), "")
    if not (shown and "//" in link.replace("\\", "/") and (reached := links_in(target(link)))):
        return
    host, path = _unwrapped(reached[0], link)
    if not host or registered(host) in (registered(shown), *ours):
        return
    if not _CONSOLE.match(host + (path or "/")) or ".." in unquote(path):
        yield "misleading_link", f"{shown} → {host}"
        if registered(shown) in ours:
            yield "own_link", shown


def _unwrapped(reached: Link, link: str) -> tuple[str, str]:
    """The host and path behind any link checkers. They are empty if a checker hides them."""
    host, path = reached.host, reached.path
    rest = link[:_WRAPPED_LENGTH].lower().partition("//")[2]
    for _ in range(_MOST_WRAPPERS):
        is_google = host == "www.google.com" and rest.startswith((f"{host}/url?", "/url?"))
        if not (is_google or _WRAPPER.search(host)):
            return host, path
        if host == "urldefense.proofpoint.com":
            # Its second version writes - for % and _ for /.
            rest = rest.replace("-", "%").replace("_", "/")
        rest = unquote(rest)
        if not (inner := _WRAPPED.search(rest)):
            break
        host, rest = canonical_domain(inner[1]), rest[inner.end() :]
        path = rest if rest.startswith("/") else ""
    return "", ""


def _in_files(document: Document) -> Iterator[Finding]:
    files = document.files
    traits = [_judged(file, each) for file in files for each in file.traits]
    yield from (each for each in traits if each[0] != "encrypted")
    locked = [name for trait, name in traits if trait == "encrypted"]
    if locked and _gives_password(document):
        yield "password", locked[0]
    words = "".join(text[:_NOTE] for text in (document.text, *(file.text for file in files)))
    codes = [(link.host, f) for f in files for code in f.codes for link in links_in(code)[:1]]
    codes = [(host, file) for host, file in codes if registered(host)]
    for host, file in codes[:MAX_CODES] if _is_bare(words) else ():
        # An image of a ticket may be explained by the subject alone. A document has room to
        # explain its own code, so there the subject does not count.
        is_image = file.kind == "image"
        is_signature = is_image and host in _CONTACT_HOSTS and document.text
        if not is_signature and _is_bare(words + document.subject * is_image):
            yield "qr_only", host
            return
    if codes:
        yield "qr_link", codes[0][0]
    elif all(file.kind == "image" for file in files) and _is_bare(words):
        yield "image_only", ""


def _judged(file: File, trait: Finding) -> Finding:
    """Only its name, and the files beside it, tell an honest script from an obfuscated one."""
    if trait[0] == "script" and not is_project(file.members):
        for name in (file.name, *file.members):
            if ending(name) in SOURCE_SCRIPTS and not _CODE_NAME.search(name):
                return LONE_SCRIPT, name
    return trait


def _is_bare(words: str) -> bool:
    # Most texts have enough letters in their opening, and then the rest need not be folded.
    return all(len(fold_letters(each).encode()) < FEW_LETTERS for each in (words[:200], words))
