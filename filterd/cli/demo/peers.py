"""The demo's world: a mail server and an SMSC behind filterd, and their clients in front."""

import asyncio
from contextlib import AsyncExitStack, suppress
from typing import Self

from aiosmtpd.smtp import SMTP, Envelope, Session
from msgspec import Struct

from filterd import relay
from filterd.config import MailSettings
from filterd.errors import UnavailableError
from filterd.gateways.sms import smpp
from filterd.message import Channel, Message


class Sample(Struct):
    channel: Channel
    sender: str
    recipient: str
    text: str
    subject: str = ""

    def original(self) -> bytes:
        """The whole mail, or the SMS's text as it stands in its PDU."""
        if self.channel == "sms":
            return self.text.encode("utf-16-be")
        mail = (
            f"From: {self.sender}\nTo: {self.recipient}\nSubject: {self.subject}\n"
            f"Content-Type: text/plain; charset=utf-8\n\n{self.text}\n"
        )
        return mail.replace("\n", "\r\n").encode()

    def message(self) -> Message:
        content = self.text if self.channel == "sms" else self.original()
        return Message(self.channel, "demo", content, self.sender, [self.recipient])

    def summary(self) -> str:
        words = self.subject or self.text
        width = 40 if words.isascii() else 20
        return words if len(words) <= width else f"{words[: width - 1]}…"


async def _read_pdu(reader: asyncio.StreamReader) -> bytes:
    length = await reader.readexactly(4)
    return length + await reader.readexactly(int.from_bytes(length) - 4)


class Peers(AsyncExitStack):
    def __init__(self) -> None:
        super().__init__()
        self.delivered: list[bytes] = []

    async def __aenter__(self) -> Self:
        loop = asyncio.get_running_loop()
        mail = await loop.create_server(lambda: SMTP(self, hostname="demo"), "127.0.0.1", 0)
        sms = await asyncio.start_server(self._be_smsc, "127.0.0.1", 0)
        self.callback(mail.close)
        self.callback(sms.close)
        self.relay, self.smsc = (f"127.0.0.1:{s.sockets[0].getsockname()[1]}" for s in (mail, sms))
        return self

    async def handle_DATA(self, server: SMTP, session: Session, envelope: Envelope) -> str:
        self.delivered.append(envelope.original_content or b"")
        return "250 OK"

    async def _be_smsc(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while pdu := await _read_pdu(reader):
                self.delivered.append(pdu)
                writer.write(smpp.Smpp().respond(pdu, 0, str(len(self.delivered))))
        writer.close()

    async def connect(self, smtp_port: int, smpp_port: int) -> None:
        """The SMPP bind stays open, since a release goes out over it."""
        self._proxy = MailSettings(relay=f"127.0.0.1:{smtp_port}")
        self._reader, self._writer = await asyncio.open_connection("127.0.0.1", smpp_port)
        self.callback(self._writer.close)
        await self._call(smpp.BIND_TRANSCEIVER, b"demo\0demo\0\0\x34\0\0\0")

    async def send(self, sample: Sample) -> bool:
        """Return whether the next hop got it."""
        before, data = len(self.delivered), sample.original()
        if sample.channel == "sms":
            # SMPP 3.4 4.4.1, with data_coding 8 for UCS-2.
            addresses = f"\0\0\0{sample.sender}\0\0\0{sample.recipient}\0".encode()
            await self._call(smpp.SUBMIT_SM, addresses + bytes([*[0] * 7, 8, 0, len(data)]) + data)
        elif refusals := await relay.send(self._proxy, sample.sender, [sample.recipient], data):
            raise UnavailableError(f"the SMTP proxy answered {refusals[sample.recipient]}")
        return len(self.delivered) > before

    async def _call(self, command: int, body: bytes) -> None:
        self._writer.write(smpp.pack(command, body, sequence=1))
        if status := int.from_bytes((await _read_pdu(self._reader))[8:12]):
            raise UnavailableError(f"the SMPP proxy answered with status {status:#x}")
