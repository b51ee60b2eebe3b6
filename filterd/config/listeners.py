"""The settings of each kind of listener."""

import ipaddress
import re
from typing import Annotated, ClassVar, NamedTuple

from msgspec import Meta

from filterd.config.table import Count, Positive, Table

LISTENERS = ("smtp", "milter", "spamd", "smpp", "cmpp", "http")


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


class ListenerSettings(Table, frozen=True, kw_only=True):
    protocol: ClassVar[str]
    """The name of its table in the settings file."""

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
    protocol = "smtp"
    listen: str = "127.0.0.1:10024"

    def __post_init__(self) -> None:
        super().__post_init__()
        # The next hop trusts the proxy, so whoever the proxy admits can send mail anywhere.
        if any(ipaddress.ip_network(net, strict=False).prefixlen == 0 for net in self.allow):
            raise ValueError("allow must name the mail servers: a /0 would make an open relay")


class MilterSettings(ListenerSettings, frozen=True, kw_only=True):
    protocol = "milter"
    listen: str = "127.0.0.1:10026"
    # The mail server keeps a milter connection open, and silent, while a slow client sends DATA.
    idle_seconds: Positive = 7200


class SpamdSettings(ListenerSettings, frozen=True, kw_only=True):
    protocol = "spamd"
    listen: str = "127.0.0.1:10783"
    allow_tell: bool = False
    teachers: tuple[str, ...] = ("root", "filterd")


class CarrierSettings(TlsListenerSettings, frozen=True, kw_only=True):
    name: Annotated[str, Meta(pattern=r"^[\w.-]{0,40}\Z")] = ""
    upstream: str
    upstream_tls: bool = False
    upstream_ca: str | None = None
    release_per_second: Annotated[float, Meta(ge=0.1, le=100_000)] = 50
    release_window: Annotated[int, Meta(ge=1, le=1000)] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if Address.parse(self.upstream) == Address.parse(self.listen):
            raise ValueError("upstream is the proxy's own address")
        if self.name in LISTENERS:
            raise ValueError(f"name cannot be {self.name}, which is a protocol's")


class SmppSettings(CarrierSettings, frozen=True, kw_only=True):
    protocol = "smpp"
    listen: str = "127.0.0.1:2776"
    upstream: str = "127.0.0.1:2775"


class CmppSettings(CarrierSettings, frozen=True, kw_only=True):
    protocol = "cmpp"
    listen: str = "127.0.0.1:7891"
    upstream: str = "127.0.0.1:7890"


class HttpSettings(TlsListenerSettings, frozen=True, kw_only=True):
    protocol = "http"
    listen: str = "127.0.0.1:8025"
    token: Annotated[str, Meta(pattern=r"^[!-~]+$")] | None = None
