"""The settings: their names, defaults and ranges, and reading them from TOML.

etc/filterd.toml describes each one. A wrong file raises `InputError`, naming the key.
"""

import os
import re
import tomllib
from collections.abc import Callable, Iterable
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Literal, TypeVar

import msgspec
from msgspec import Meta

from filterd import addresses
from filterd.config.listeners import (
    LISTENERS,
    Address,
    CarrierSettings,
    CmppSettings,
    HttpSettings,
    ListenerSettings,
    MilterSettings,
    SmppSettings,
    SmtpSettings,
    SpamdSettings,
)
from filterd.config.signals import SignalWeights
from filterd.config.table import Count, Positive, Table
from filterd.errors import InputError
from filterd.message import CHANNELS, Channel, Context, Direction

SYSTEM_FILE = Path("/etc/filterd/filterd.toml")
DAY = 86_400
"""In seconds."""

Names = Annotated[frozenset[str], Meta(min_length=1)]
OnSpam = Literal["hold", "reject", "tag", "pass"]
OnBinary = Literal["pass", "reject"]


def _canonical(
    table: Table, key: str, parse: Callable[[str], str], gather: Callable[[Iterable[str]], object]
) -> None:
    """Replace each of a key's values with its canonical form, by which messages are matched."""
    if (values := getattr(table, key)) is None:
        return
    parsed = []
    for value in values:
        try:
            parsed.append(parse(value))
        except InputError as error:
            raise ValueError(f"{key} has {value!r}: {error}") from error
    msgspec.structs.force_setattr(table, key, gather(parsed))


class ClassifierSettings(Table, frozen=True, kw_only=True):
    """A key that is `None` takes the preset's value."""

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
    on_spam: OnSpam = "hold"
    observe: bool = False
    keep_rejected: bool = False

    def __post_init__(self) -> None:
        if self.quarantine_cost < self.tag_cost:
            raise ValueError("quarantine_cost must not be below tag_cost")


SamplesPerDay = Annotated[int, Meta(ge=0, le=10_000)]


class MailSettings(ChannelSettings, frozen=True, kw_only=True):
    sample_per_day: SamplesPerDay = 0
    relay: str = "127.0.0.1:10025"
    relay_tls: bool = False
    relay_ca: str | None = None
    relay_seconds: Positive = 90
    subject_tag: str = ""
    max_megabytes: Annotated[float, Meta(gt=0, le=500)] = 50
    local_domains: tuple[str, ...] = ()
    local_networks: tuple[str, ...] = ()
    authserv_ids: tuple[Annotated[str, Meta(pattern=r"^[^\s;]+$")], ...] = ()
    upstream_flags: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        Address.parse(self.relay)
        if not self.subject_tag.isprintable():
            raise ValueError("subject_tag must be printable text on one line")
        _canonical(self, "local_domains", addresses.typed_domain, tuple)
        _canonical(self, "local_networks", addresses.typed_network, tuple)
        _canonical(self, "authserv_ids", str.lower, tuple)
        _canonical(self, "upstream_flags", _typed_field, tuple)
        if any(network.endswith("/0") for network in self.local_networks):
            raise ValueError("local_networks: a /0 would count all mail as outbound, and pass it")

    @property
    def max_bytes(self) -> int:
        return int(self.max_megabytes * 2**20)

    def is_upstream_flag(self, name: bytes, value: bytes) -> bool:
        """Whether this header field is how a filter in front of us says spam."""
        field = b"%s: %s" % (name.lower(), value.lstrip()[:100].lower())
        return field.decode("latin-1").startswith(self.upstream_flags)


def _typed_field(text: str) -> str:
    if not (found := re.fullmatch(r"\s*([!-9;-~]+)\s*:\s*([!-~][ -~]*?)\s*", text)):
        raise InputError('give a field and the start of its value, such as "X-Spam: Yes"')
    return f"{found[1]}: {found[2]}".lower()


class SmsSettings(ChannelSettings, frozen=True, kw_only=True):
    sample_per_day: SamplesPerDay = 0
    part_seconds: Positive = 1
    review: bool = False
    on_binary: OnBinary = "pass"
    opt_outs: bool = False


class ScopeSettings(Table, frozen=True, kw_only=True):
    """Which messages a policy or a limit is for. Every key that is given must match."""

    domains: Names | None = None
    recipients: Names | None = None
    accounts: Names | None = None
    direction: Direction | None = None
    channel: Channel | None = None

    def __post_init__(self) -> None:
        _canonical(self, "domains", addresses.typed_domain, frozenset)
        _canonical(self, "recipients", addresses.typed_address, frozenset)
        _canonical(self, "accounts", addresses.typed_account, frozenset)
        if not any(map(self.can_cover, CHANNELS)):
            raise ValueError("an SMS has no domains, so this could match nothing")
        if self.domains and self.recipients and self.direction != "out":
            for recipient in sorted(self.recipients):
                if self.domains.isdisjoint(addresses.parents(addresses.domain_of(recipient))):
                    raise ValueError(f"both keys must match, and {recipient} is not in domains")

    def can_cover(self, channel: Channel) -> bool:
        return self.channel in (None, channel) and not (self.domains and channel == "sms")


_Channel = TypeVar("_Channel", bound=ChannelSettings)


class PolicySettings(ScopeSettings, frozen=True, kw_only=True):
    """A key that is `None` takes its value from [mail] or [sms]."""

    name: Annotated[str, Meta(max_length=100)] = ""
    tag_cost: Positive | None = None
    quarantine_cost: Positive | None = None
    on_spam: OnSpam | None = None
    observe: bool | None = None
    keep_rejected: bool | None = None
    review: bool | None = None
    on_binary: OnBinary | None = None
    opt_outs: bool | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        is_for_sms = self.review or self.on_binary == "reject" or self.opt_outs
        if is_for_sms and not self.can_cover("sms"):
            raise ValueError("review, on_binary and opt_outs are for SMS, and this matches none")
        if self.review and self.direction == "in":
            raise ValueError("review is of outbound texts, and this matches none")
        if self.opt_outs and self.direction == "out":
            raise ValueError(
                "opt-outs are inbound, so leave direction out of a policy that notes them"
            )

    def over(self, channel: _Channel) -> _Channel:
        """The channel's settings, overridden by the keys that this policy gives."""
        given = {key: getattr(self, key, None) for key in channel.__struct_fields__}
        return msgspec.structs.replace(channel, **{k: v for k, v in given.items() if v is not None})

    @property
    def screens_outbound(self) -> bool:
        """Whether this policy asks for outbound messages to be stopped.

        It must say so plainly, or one written for a domain's incoming spam would stop its own
        users.
        """
        names_outbound = self.direction == "out" or bool(self.accounts)
        return names_outbound and bool(self.on_spam or self.quarantine_cost)


class LimitSettings(ScopeSettings, frozen=True, kw_only=True):
    name: Annotated[str, Meta(max_length=100)] = ""
    per: Literal["recipient", "account", "sender", "text"]
    count: Annotated[int, Meta(ge=1, le=10**9)]
    seconds: Annotated[float, Meta(ge=0.1, le=366 * DAY)]
    then: Literal["hold", "reject", "defer"] = "hold"


class QuarantineSettings(Table, frozen=True, kw_only=True):
    keep_days: Positive = 30
    tagged_days: Annotated[float, Meta(ge=0, le=1e6)] = 7
    max_megabytes: Positive = 10_000

    @property
    def max_bytes(self) -> int:
        return int(self.max_megabytes * 2**20)


class JournalSettings(Table, frozen=True, kw_only=True):
    keep_days: Annotated[float, Meta(ge=0, le=1e6)] = 30
    max_megabytes: Positive = 1000


class DigestSettings(Table, frozen=True, kw_only=True):
    local_domains: tuple[str, ...] = ()
    url: Annotated[str, Meta(pattern=r"^https?://[^\s/]+\S*$")]
    sender: Annotated[str, Meta(pattern=r"^[^\s@]+@[^\s@]+$")]
    link_days: Positive = 7
    recipients_teach: bool = False

    def __post_init__(self) -> None:
        _canonical(self, "local_domains", addresses.typed_domain, tuple)


_PROTOCOL = attrgetter("protocol")


def _user_state() -> str:
    return str(Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state", "filterd").expanduser())


class Settings(Table, frozen=True, kw_only=True):
    state: str = msgspec.field(default_factory=_user_state)
    workers: Annotated[int, Meta(ge=1, le=256)] = 1
    store: Annotated[str, Meta(pattern=r"^postgres(ql)?://")] | None = None
    classifier: ClassifierSettings = ClassifierSettings()
    mail: MailSettings = MailSettings()
    sms: SmsSettings = SmsSettings()
    signals: SignalWeights = SignalWeights()
    quarantine: QuarantineSettings = QuarantineSettings()
    journal: JournalSettings = JournalSettings()
    digest: DigestSettings | None = None
    smtp: SmtpSettings | None = None
    milter: MilterSettings | None = None
    spamd: SpamdSettings | None = None
    smpp: SmppSettings | tuple[SmppSettings, ...] | None = None
    cmpp: CmppSettings | tuple[CmppSettings, ...] | None = None
    http: HttpSettings | None = None
    policy: tuple[PolicySettings, ...] = ()
    limit: tuple[LimitSettings, ...] = ()

    def __post_init__(self) -> None:
        if self.digest and not self.digest_domains:
            raise ValueError("digests need local_domains, in [mail] or in [digest]")
        if len(self.listeners()) < len(self._listening()):
            raise ValueError("each [[smpp]] and [[cmpp]] needs a name of its own")
        named = [
            msgspec.structs.replace(table, name=table.name or str(number))
            for number, table in enumerate(self.policy, 1)
        ]
        msgspec.structs.force_setattr(self, "policy", tuple(named))
        for table in named:
            try:
                if sum(other.name == table.name for other in named) > 1:
                    raise ValueError("another policy has that name")
                for channel in filter(table.can_cover, CHANNELS):
                    table.over(self.channel(channel)).__post_init__()
            except ValueError as error:
                raise ValueError(f"policy {table.name}: {error}") from error

    @property
    def digest_domains(self) -> tuple[str, ...]:
        return self.digest.local_domains or self.mail.local_domains if self.digest else ()

    def context(
        self, channel: Channel, account: str, client: str, direction: Direction | None = None
    ) -> Context:
        """By default, a message is outbound if it has a login or is from a local network."""
        ours = channel == "mail" and addresses.in_networks(client, self.mail.local_networks)
        return Context(direction or ("out" if account or ours else "in"), account, client)

    def channel(self, channel: Channel) -> MailSettings | SmsSettings:
        return self.mail if channel == "mail" else self.sms

    @property
    def channels_served(self) -> list[Channel]:
        """The channels that have a listener of their own. With HTTP alone, that is both."""
        served: dict[Channel, object] = {
            "mail": self.smtp or self.milter or self.spamd,
            "sms": self.smpp or self.cmpp,
        }
        return [channel for channel in CHANNELS if served[channel]] or list(CHANNELS)

    def listeners(self) -> dict[str, ListenerSettings]:
        """Each listener's table, under its name or, if it has none, under its protocol."""
        return {getattr(table, "name", "") or table.protocol: table for table in self._listening()}

    def _listening(self) -> list[ListenerSettings]:
        given = [getattr(self, protocol) for protocol in LISTENERS]
        return [
            table for each in given if each for table in (each if type(each) is tuple else [each])
        ]

    def with_listeners(self, listeners: Iterable[ListenerSettings]) -> "Settings":
        tables: dict[str, object] = dict.fromkeys(LISTENERS)
        for protocol, alike in groupby(sorted(listeners, key=_PROTOCOL), _PROTOCOL):
            first, *others = alike
            tables[protocol] = (first, *others) if others else first
        return msgspec.structs.replace(self, **tables)

    def carriers(self) -> dict[str, CarrierSettings]:
        listeners = self.listeners().items()
        return {name: table for name, table in listeners if isinstance(table, CarrierSettings)}

    def carrier_name(self, table: CarrierSettings) -> str:
        """The name under which a carrier's held messages are stored.

        An unnamed carrier goes by its protocol. Nodes that share a store may each have a different
        SMSC, so there it goes by its upstream's address.
        """
        return table.name or (table.upstream if self.store else table.protocol)

    def former_names(self, table: CarrierSettings) -> set[str]:
        """The names that a carrier may have had before it was named, or its store was shared."""
        is_only = sum(other.protocol == table.protocol for other in self.carriers().values()) == 1
        names = {table.upstream, table.protocol} if is_only else {table.upstream}
        return names - {self.carrier_name(table)}


def load(file: Path | None = None, state: Path | None = None) -> Settings:
    """Read `file`, or else the system's file if there is one. `state` overrides either."""
    if file is None and state is None and SYSTEM_FILE.exists():
        file = SYSTEM_FILE
    settings = _read(file) if file else Settings(smtp=SmtpSettings(), http=HttpSettings())
    return msgspec.structs.replace(settings, state=str(state.absolute())) if state else settings


def _read(file: Path) -> Settings:
    try:
        tables = tomllib.loads(file.read_text("utf-8-sig"))
        return msgspec.convert(_anchored(tables, file.absolute().parent), Settings)
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{file}: not UTF-8; save it as UTF-8, as TOML requires") from error
    except (tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        cause = str(error).replace("Object contains unknown field", "unknown setting")
        cause = cause.replace("Object missing required field", "missing setting")
        cause = re.sub(
            r"Expected `array`, got `object` - at `\$.(\w+)`", r"write it as [[\1]]", cause
        )
        raise InputError(f"{file}: {cause.replace(' - at `$.', ' at `')}") from error


_PATH_KEYS = {"state", "dictionary", "relay_ca", "upstream_ca", "tls_cert", "tls_key"}


def _anchored(table: dict[str, object], folder: Path) -> dict[str, object]:
    """Start relative paths at the file's folder, so the daemon and the CLI agree on them."""
    anchored = dict(table)
    for key, value in table.items():
        if isinstance(value, dict):
            anchored[key] = _anchored(value, folder)
        elif isinstance(value, list):
            anchored[key] = [_anchored(v, folder) if isinstance(v, dict) else v for v in value]
        elif key in _PATH_KEYS and isinstance(value, str):
            anchored[key] = str(folder / os.path.expanduser(value))  # noqa: PTH111 - it never raises
    return anchored
