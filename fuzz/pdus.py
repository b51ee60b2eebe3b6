"""What the SMPP and CMPP fuzzers hold a codec to. An input is one PDU, less its length field."""

from filterd.errors import ProtocolError
from filterd.gateways.sms.codec import (
    RESPONSE,
    Codec,
    MalformedError,
    Part,
    Receipt,
    command_of,
    next_pdu,
)
from filterd.store.sms import Owed
from filterd.text import sms

ID = "0123456789abcdef"


def check(codec: Codec, data: bytes) -> None:
    pdu = (len(data) + 4).to_bytes(4) + data
    try:
        if next_pdu(codec, pdu + pdu[:5], 0) != pdu:
            assert len(pdu) < 8
            return
    except ProtocolError:
        codec.bad_length(pdu)
        return
    if command_of(pdu) & RESPONSE:
        codec.login(pdu, pdu)
        if codec.answer(pdu).status == "ok":
            assert codec.answer(codec.with_id(pdu, ID)).id == ID
        assert next_pdu(codec, renamed := codec.about(pdu, ID), 0) == renamed
    elif codec.kinds.get(command_of(pdu)) == "enquiry":
        if enquiry := codec.enquiry(pdu):
            assert command_of(codec.answer_enquiry(pdu, "deleted", 1)) == command_of(pdu) | RESPONSE
            enquiry.id = ID
            assert codec.enquiry(codec.about(pdu, ID)) == enquiry
    elif codec.kinds.get(command_of(pdu)) == "message":
        _check_message(codec, pdu, inbound=False)
        _check_message(codec, pdu, inbound=True)


def _check_message(codec: Codec, pdu: bytes, *, inbound: bool) -> None:
    try:
        read = codec.read(pdu, inbound)
    except MalformedError as error:
        assert codec.answer(codec.respond(pdu, error.status)).status == "reject"
        return
    assert codec.answer(codec.respond(pdu, 0, codec.new_id())).status == "ok"
    if isinstance(read, Receipt):
        if read.ids:
            rewritten = codec.with_id(pdu, ID)
            assert next_pdu(codec, rewritten, 0) == rewritten
            assert isinstance(codec.read(rewritten, inbound), Receipt)
        return
    assert read.recipients and "\0" not in read.sender + "".join(read.recipients)
    assert codec.only_to(pdu, read.recipients) == pdu
    narrowed = codec.read(codec.only_to(pdu, read.recipients[-1:]), inbound)
    assert isinstance(narrowed, Part) and narrowed.content == read.content
    assert set(narrowed.recipients) == {read.recipients[-1]}
    if read.encoding:
        sms.decode(read.content, read.encoding).encode()
    for recipient, fields in zip(read.recipients, read.receipt_fields, strict=False):
        owed = Owed("", recipient, read.sender, "", "deleted", 0, 0)
        receipt = codec.read(codec.final_receipt(owed, ID, fields), True)
        assert isinstance(receipt, Receipt) and set(receipt.ids) == {ID}
