"""One form for each address, domain, number and login, however it was typed or sent.

The `canonical_*` functions take what a gateway was sent, and never raise. The `typed_*` functions
take what an operator wrote, and raise `InputError` with the cause if no message could match it.
"""

import re
import unicodedata
from contextlib import suppress
from functools import lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

from filterd.errors import InputError

MAX_CHARACTERS = 320
"""The longest mail address (RFC 5321 4.5.3.1): 64 for the local part, and 255 for the domain."""
MAX_DIGITS = 21
"""The longest SMS address: SMPP allows 20 digits, and CMPP's Src_Id 21."""

_NUMBER = re.compile(r"\(?\+?[0-9][0-9 ()-]*")
_MOBILE = re.compile(r"(?:00)?86(1[3-9][0-9]{9})")
_TWO_MOBILES = re.compile(r"(?<![0-9])1[3-9][0-9]{9}[^0-9]+[0-9]{5}|[0-9]{5}[^0-9]+1[3-9][0-9]{9}")
_NAMED = re.compile(r"[^<>@,;]*<([^<>]*)>|([^<>,;]*) *<\2>")
_MAILBOX = re.compile(r'[^\s@,;:<>*"]+@(?:[\w-]+(?:\.[\w-]+)*|\[[\w.:]+\])')
_SPECIAL = re.compile(r"[\s()<>,;:]")
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"?|\[[^][]*]|\\.|\s+|[^][\s"\\()<>,;:]+|.', re.DOTALL)
_TAGGED = re.compile(r"(.[^+]*)\+[^@%!\s()<>,;:]*")
"""An address with a +tag. A mail server may read % or ! as a route, so neither counts as a tag."""
_ROLE = re.compile(r"(?:postmaster|abuse)(?:@[\w.-]+|@\[[\w.:]+])?")
_DOMAIN = re.compile(r"[\w-]+(?:\.[\w-]+)*")
_SMS_NAME = re.compile(r"[\w &'!+()【】-]{1,21}")
_ROUNDED = re.compile(r"[0-9](?:[.,][0-9]+)?e\+[0-9]+")


def canonical_domain(text: str) -> str:
    """In lower case, and in Unicode where it was written with xn--."""
    text = text[-MAX_CHARACTERS:].lower().rstrip(".")
    if text.isascii() and "xn--" not in text:
        return text
    return _international(text)


@lru_cache(maxsize=1024)
def _international(domain: str) -> str:
    labels = re.split("[.。．｡]", domain)
    for at, label in enumerate(labels):
        # Convert each label by itself, so that a broken one cannot hide its parent domain.
        with suppress(UnicodeError):
            labels[at] = label.encode("idna").decode("idna")
    return ".".join(labels).rstrip(".")


def canonical_address(text: str) -> str:
    """Put it in lower case, and drop a mailbox's +tag or the 86 before a Chinese mobile number."""
    if not (text.isdigit() and text.isascii()):
        text = text[-MAX_CHARACTERS:].strip().strip("<>").lower()
        if "@" in text:
            if not _SPECIAL.search(text):
                return _canonical_mailbox(text)
            # The address has a comment, a name or a route in it. Postfix parses that as it would a
            # header, but other servers differ. So rules match the mailbox inside it, but it never
            # counts as postmaster@ or abuse@.
            found = map(_canonical_mailbox, reversed(mailboxes(text)))
            return next((mailbox for mailbox in found if not is_role(mailbox)), f"<{text}>")
        if not _NUMBER.fullmatch(text):
            return text
        text = re.sub(r"\D", "", text)
    return mobile[1] if len(text) > 12 and (mobile := _MOBILE.fullmatch(text)) else text


def _canonical_mailbox(text: str) -> str:
    local, _, domain = text.rpartition("@")
    tagged = _TAGGED.fullmatch(local := local.strip('"'))
    return f"{tagged[1] if tagged else local}@{canonical_domain(domain)}"


def mailboxes(field: str) -> list[str]:
    """The mailboxes of an address list (RFC 5322 3.4), less names, comments, groups and routes."""
    found: list[str] = []
    words, angled, inside, depth = [""], "", False, 0
    for token in _TOKEN.findall(re.sub(r"\s?@\s?", "@", field)):
        if depth or token == "(":
            depth += (token == "(") - (token == ")")
        elif token == ">":
            found += filter(None, [angled])
            angled, inside = "".join(words), False
        elif token in ("<", ":"):
            words, inside = [""], inside or token == "<"
        elif token in (",", ";") and not inside:
            found += [angled] if angled else words
            words, angled = [""], ""
        elif token.isspace():
            words.append("")
        else:
            words[-1] += token
    return [each for each in (*found, *([angled] if angled else words)) if "@" in each]


def canonical_account(text: str) -> str:
    """A mail server takes a login in any case, so a change of case must not be a new account."""
    return text.strip().lower()


def domain_of(address: str) -> str:
    return address.rpartition("@")[2] if "@" in address else ""


def parents(domain: str) -> list[str]:
    """The domain itself, and each that it lies under."""
    found = []
    while domain:
        found.append(domain)
        domain = domain.partition(".")[2]
    return found


def is_role(address: str) -> bool:
    """Whether a canonical address is one that must take complaints (RFC 5321 4.5.1, RFC 2142)."""
    return bool(_ROLE.fullmatch(address))


@lru_cache(maxsize=1024)
def ip_of(text: str) -> IPv4Address | IPv6Address | None:
    """Parse an IP address, or return `None`. Postfix and Sendmail may write `IPv6:` before it."""
    try:
        address = ip_address(text.lower().removeprefix("ipv6:"))
    except ValueError:
        return None
    # A socket that listens on [::] sees an IPv4 peer as ::ffff:a.b.c.d (RFC 4291 2.5.5.2).
    return getattr(address, "ipv4_mapped", None) or address


@lru_cache(maxsize=1024)
def client_address(text: str) -> str:
    """The usual spelling of an IP address, or an empty string if the text is not one."""
    return str(ip_of(text) or "")


@lru_cache(maxsize=1024)
def in_networks(host: str, networks: tuple[str, ...]) -> bool:
    address = ip_of(host)
    return address is not None and any(address in network for network in _networks(networks))


@lru_cache(maxsize=16)
def _networks(networks: tuple[str, ...]) -> list[IPv4Network | IPv6Network]:
    return [ip_network(network, strict=False) for network in networks]


def plain(text: str) -> str:
    """With full-width characters and Chinese full stops turned into their ASCII forms."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).replace("。", ".")
    return text.strip()


def typed_domain(text: str) -> str:
    domain = canonical_domain(plain(text).lstrip("*@."))
    if "@" in domain:
        raise InputError("that is an address, not a domain")
    if _NUMBER.fullmatch(domain):
        raise InputError("that is a number, not a domain")
    if _is_network(domain):
        raise InputError("that is an IP address, not a domain; use a client rule")
    if not _DOMAIN.fullmatch(domain):
        raise InputError("that is not one domain")
    return domain


def typed_address(text: str) -> str:
    """One mailbox or number, perhaps as it is pasted from a mail reader."""
    address = _typed_party(text)
    if "@" not in address and not address.isdigit():
        raise InputError("that is not a whole address or a number")
    return address


def typed_sender(text: str) -> str:
    """A mailbox, a number, or the name that an SMS gives as its sender."""
    sender = _typed_party(text)
    if "@" not in sender and not _SMS_NAME.fullmatch(sender):
        raise InputError("that is not an address, a number or the name of an SMS sender")
    return sender


def _typed_party(text: str) -> str:
    if len(text) <= MAX_DIGITS and text.isascii() and text.isdigit():
        return canonical_address(text)
    text = plain(text).lower()
    if named := _NAMED.fullmatch(text):
        text = (named[1] or named[2] or "").strip()
    if text.startswith(("mailto:", "tel:", "sms:")):
        raise InputError("that is a link; leave out all up to its colon")
    if _ROUNDED.fullmatch(text):
        raise InputError("a spreadsheet has rounded that number; format the column as text")
    if text.count("@") > 1 or re.search("[,;、]", text):
        raise InputError("that is more than one; give each on its own")
    address = canonical_address(text)
    if "@" not in address and (_TWO_MOBILES.search(text) or _is_two_numbers(text, address)):
        raise InputError("that is more than one; give each on its own")
    if _is_network(text) and not text.isdigit():
        raise InputError("that is an IP address; use a client rule")
    if _DOMAIN.fullmatch(text.lstrip("*@.")) and re.search(r"^[*@]|\.\D", text):
        raise InputError("that is a domain, not one address")
    if "@" in text and (not _MAILBOX.fullmatch(address) or re.search(r"\s", text)):
        raise InputError("that is not a mail address")
    return address


def _is_two_numbers(text: str, digits: str) -> bool:
    """Whether it has too many digits for one number, or two groups that each look like one."""
    groups = re.fullmatch(r"([0-9]{5,}) +([0-9]{5,})", text)
    return digits.isdigit() and (
        len(digits) > MAX_DIGITS
        or bool(groups and (len(groups[1]) == len(groups[2]) or len(digits) > 12))
    )


def typed_client(text: str) -> str:
    """One IP address, or none."""
    if text and not client_address(text):
        raise InputError("the client is not an IP address")
    return client_address(text)


def typed_network(text: str) -> str:
    try:
        network = ip_network(ip_of(plain(text)) or plain(text), strict=False)
    except ValueError:
        raise InputError("that is not an IP address, or a network such as 192.0.2.0/24") from None
    if getattr(network.network_address, "ipv4_mapped", None):
        raise InputError("write an IPv4 network as 192.0.2.0/24")
    return str(network)


def _is_network(text: str) -> bool:
    return ip_of(text.partition("/")[0].strip("[]")) is not None


def typed_account(text: str) -> str:
    account = canonical_account(plain(text))
    if not account or re.search("[*,;]", account):
        raise InputError("that is not one account")
    return account
