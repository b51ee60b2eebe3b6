"""The settings: their names, defaults and ranges, and reading them from TOML.

etc/filterd.toml describes each one. A wrong file raises `InputError`, naming the key.
"""

import ipaddress
import os
import re
import tomllib
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import msgspec
from msgspec import Meta, Struct

from filterd.errors import InputError
from filterd.message import Channel

SYSTEM_FILE = Path("/etc/filterd/filterd.toml")
LISTENERS = ("smtp", "milter", "spamd", "smpp", "cmpp", "http")
SMS_LISTENERS = ("smpp", "cmpp")
DAY = 86_400
"""In seconds."""

Positive = Annotated[float, Meta(gt=0, le=1e12)]
Count = Annotated[int, Meta(ge=1)]


class Address(NamedTuple):
    """HOST:PORT, or a Unix socket's `path`."""

    host: str = ""
    port: int = 0
    path: str = ""

    @classmethod
    def parse(cls, text: str) -> "Address":
        if text.startswith("unix:") and text != "unix:":
            return cls(path=text.removeprefix("unix:"))
        match = re.fullmatch(
            r"(?:\[([\w:.%-]+)\]|((?:[\w-]{1,63}\.)*[\w-]{1,63}\.?)):(\d{1,5})", text, re.A
        )
        if not match or int(match[3]) > 65535:
            raise ValueError(f"{text!r} is not HOST:PORT or unix:PATH")
        return cls(match[1] or match[2], int(match[3]))


class Table(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """A TOML table, in which an unknown key is an error."""


class ClassifierSettings(Table, frozen=True, kw_only=True):
    """`None` stands for the preset's own value."""

    preset: Literal["default", "textbook"] = "default"
    starter: bool = True
    min_examples: Annotated[int, Meta(ge=0)] = 200
    dictionary: str | None = None
    selection: Literal["df", "ig", "stable"] | None = None
    min_df: Count | None = None
    top_terms: Count | None = None
    alpha: Annotated[float, Meta(ge=1, le=1e6)] | None = None
    b: Annotated[float, Meta(ge=0, lt=1)] | None = None
    d: Annotated[float, Meta(gt=1, le=1e12)] | None = None
    new_days: Positive = 30


class ChannelSettings(Table, frozen=True, kw_only=True):
    tag_cost: Positive = 9
    quarantine_cost: Positive = 99
    on_spam: Literal["hold", "reject"] = "hold"
    observe: bool = False

    def __post_init__(self) -> None:
        if self.quarantine_cost < self.tag_cost:
            raise ValueError("quarantine_cost must not be below tag_cost")


class MailSettings(ChannelSettings, frozen=True, kw_only=True):
    relay: str = "127.0.0.1:10025"
    relay_tls: bool = False
    relay_ca: str | None = None
    relay_seconds: Positive = 90
    subject_tag: str = ""
    max_megabytes: Annotated[float, Meta(gt=0, le=500)] = 50

    def __post_init__(self) -> None:
        super().__post_init__()
        Address.parse(self.relay)
        if not self.subject_tag.isprintable():
            raise ValueError("subject_tag must be printable text on one line")

    @property
    def max_bytes(self) -> int:
        return int(self.max_megabytes * 2**20)


class SmsSettings(ChannelSettings, frozen=True, kw_only=True):
    part_seconds: Positive = 1


class QuarantineSettings(Table, frozen=True, kw_only=True):
    keep_days: Positive = 30
    tagged_days: Annotated[float, Meta(ge=0, le=1e6)] = 7
    max_megabytes: Positive = 10_000

    @property
    def max_bytes(self) -> int:
        return int(self.max_megabytes * 2**20)


class DigestSettings(Table, frozen=True, kw_only=True):
    local_domains: Annotated[tuple[str, ...], Meta(min_length=1)]
    url: Annotated[str, Meta(pattern=r"^https?://[^\s/]+\S*$")]
    sender: Annotated[str, Meta(pattern=r"^[^\s@]+@[^\s@]+$")]
    link_days: Positive = 7
    recipients_teach: bool = False


class ListenerSettings(Table, frozen=True, kw_only=True):
    listen: str
    allow: tuple[str, ...] = ("127.0.0.0/8", "::1")
    max_connections: Count = 2000
    idle_seconds: Positive = 600

    def __post_init__(self) -> None:
        Address.parse(self.listen)
        for network in self.allow:
            ipaddress.ip_network(network, strict=False)


class TlsListenerSettings(ListenerSettings, frozen=True, kw_only=True):
    tls_cert: str | None = None
    tls_key: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tls_key and not self.tls_cert:
            raise ValueError("tls_key is set without tls_cert")


class SmtpSettings(TlsListenerSettings, frozen=True, kw_only=True):
    listen: str = "127.0.0.1:10024"

    def __post_init__(self) -> None:
        super().__post_init__()
        # The next hop trusts the proxy, so whoever the proxy admits can send mail anywhere.
        if any(ipaddress.ip_network(net, strict=False).prefixlen == 0 for net in self.allow):
            raise ValueError("allow must name the mail servers: a /0 would make an open relay")


class MilterSettings(ListenerSettings, frozen=True, kw_only=True):
    listen: str = "127.0.0.1:10026"
    # The mail server keeps a milter connection open, and silent, while a slow client sends DATA.
    idle_seconds: Positive = 7200


class SpamdSettings(ListenerSettings, frozen=True, kw_only=True):
    listen: str = "127.0.0.1:10783"
    allow_tell: bool = False


class SmsProxySettings(TlsListenerSettings, frozen=True, kw_only=True):
    upstream: str
    upstream_tls: bool = False
    upstream_ca: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if Address.parse(self.upstream) == Address.parse(self.listen):
            raise ValueError("upstream is the proxy's own address")


class SmppSettings(SmsProxySettings, frozen=True, kw_only=True):
    listen: str = "127.0.0.1:2776"
    upstream: str = "127.0.0.1:2775"


class CmppSettings(SmsProxySettings, frozen=True, kw_only=True):
    listen: str = "127.0.0.1:7891"
    upstream: str = "127.0.0.1:7890"


class HttpSettings(TlsListenerSettings, frozen=True, kw_only=True):
    listen: str = "127.0.0.1:8025"
    token: Annotated[str, Meta(pattern=r"^[!-~]+$")] | None = None


def _user_state() -> str:
    return str(Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state", "filterd").expanduser())


class Settings(Table, frozen=True, kw_only=True):
    state: str = msgspec.field(default_factory=_user_state)
    workers: Annotated[int, Meta(ge=1, le=256)] = 1
    store: Annotated[str, Meta(pattern=r"^postgres(ql)?://")] | None = None
    classifier: ClassifierSettings = ClassifierSettings()
    mail: MailSettings = MailSettings()
    sms: SmsSettings = SmsSettings()
    quarantine: QuarantineSettings = QuarantineSettings()
    digest: DigestSettings | None = None
    smtp: SmtpSettings | None = None
    milter: MilterSettings | None = None
    spamd: SpamdSettings | None = None
    smpp: SmppSettings | None = None
    cmpp: CmppSettings | None = None
    http: HttpSettings | None = None

    def channel(self, channel: Channel) -> ChannelSettings:
        return self.mail if channel == "mail" else self.sms

    def listeners(self) -> dict[str, ListenerSettings]:
        return {name: table for name in LISTENERS if (table := getattr(self, name))}


def load(file: Path | None = None, state: Path | None = None) -> Settings:
    """Read `file`, or else the system's file if there is one. `state` overrides either."""
    if file is None and state is None and SYSTEM_FILE.exists():
        file = SYSTEM_FILE
    settings = _read(file) if file else Settings(smtp=SmtpSettings(), http=HttpSettings())
    return msgspec.structs.replace(settings, state=str(state.absolute())) if state else settings


def _read(file: Path) -> Settings:
    try:
        tables = tomllib.loads(file.read_text("utf-8-sig"))
        settings = msgspec.convert(_anchored(tables, file.absolute().parent), Settings)
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{file}: not UTF-8; save it as UTF-8, as TOML requires") from error
    except (tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        cause = str(error).replace("Object contains unknown field", "unknown setting")
        cause = cause.replace("Object missing required field", "missing setting")
        raise InputError(f"{file}: {cause.replace(' - at `$.', ' at `')}") from error
    return settings


_PATH_KEYS = {"state", "dictionary", "relay_ca", "upstream_ca", "tls_cert", "tls_key"}


def _anchored(table: dict[str, object], folder: Path) -> dict[str, object]:
    """Start relative paths at the file's folder, so the daemon and the CLI agree on them."""
    anchored = dict(table)
    for key, value in table.items():
        if isinstance(value, dict):
            anchored[key] = _anchored(value, folder)
        elif key in _PATH_KEYS and isinstance(value, str):
            anchored[key] = str(folder / os.path.expanduser(value))  # noqa: PTH111 - it never raises
    return anchored
