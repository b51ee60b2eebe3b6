"""The codecs and the reading of user data, with no daemon."""

import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from filterd.errors import ProtocolError
from filterd.gateways.sms.cmpp import Cmpp
from filterd.gateways.sms.codec import MalformedError, next_pdu, resized, valid_until
from filterd.gateways.sms.smpp import Smpp
from filterd.store.sms import Owed
from filterd.text import sms
from fuzz import pdus, udh
from tests.peers.sms_wire import CMPP2, CMPP3, DELIVER, RECIPIENT, SENDER, SMPP, WIRES, tlv
from tests.sms.rig import HAM, LONG_HAM

CODECS = {SMPP: Smpp(), CMPP2: Cmpp(2), CMPP3: Cmpp(3)}
each_wire = pytest.mark.parametrize("wire", WIRES, ids=lambda wire: wire.name)


def samples(wire):
    message = wire.message(HAM, [RECIPIENT, "1"], registered=1, validity="000001000000000R")
    return [
        wire.bind(),
        wire.pack(wire.ENQUIRE),
        message,
        wire.response(wire.parse(message), 0, wire.id(1)),
        *wire.messages(LONG_HAM, command=DELIVER),
        wire.receipt(wire.id(1)),
    ]


@each_wire
@pytest.mark.parametrize("step", [1, 7, 10_000], ids=["byte by byte", "in pieces", "whole"])
def test_a_stream_is_split_into_its_pdus_and_trailing_data_waits(wire, step):
    stream, found, at = b"".join(samples(wire)) + wire.bind()[:-1], [], 0
    for end in range(step, len(stream) + step, step):
        while pdu := next_pdu(CODECS[wire], stream[:end], at):
            found.append(pdu)
            at += len(pdu)
    assert found == samples(wire)


@each_wire
def test_the_size_limit_is_known_from_the_header_alone(wire):
    codec = CODECS[wire]
    assert next_pdu(codec, codec.max_bytes.to_bytes(4) + bytes(12), 0) is None
    with pytest.raises(ProtocolError):
        next_pdu(codec, (codec.max_bytes + 1).to_bytes(4) + bytes(12), 0)


@each_wire
def test_the_fields_of_a_message(wire):
    pdu = wire.messages(LONG_HAM, 9, to=["1", "2"], registered=1, validity="270102030405032+")[1]
    for trailing in (b"", b"\0"):
        part = CODECS[wire].read(resized(pdu + trailing), False)
        assert (part.sender, part.recipients, part.place) == (SENDER, ("1", "2"), (9, 2, 2))
        assert sms.decode(part.content, part.encoding) == HAM
        assert (part.valid_until, len(part.receipt_fields)) == (1798830245, 2)


@each_wire
def test_a_message_cut_anywhere_before_its_text_ends_is_malformed(wire):
    pdu = wire.message(HAM, ["1", "2"])
    text_end = pdu.index(HAM.encode("utf-16-be")) + 2 * len(HAM)
    for size in range(wire.header, text_end):
        with pytest.raises(MalformedError):
            CODECS[wire].read(resized(pdu[:size]), False)


@each_wire
def test_a_receipt_changes_in_its_id_alone(wire):
    codec, new = CODECS[wire], CODECS[wire].new_id()
    assert codec.with_id(wire.receipt(wire.id(1), quoted=b" id:9"), new) == wire.receipt(
        new, quoted=b" id:9"
    )


@each_wire
def test_a_final_receipt_reads_as_one(wire):
    codec, id = CODECS[wire], CODECS[wire].new_id()
    [fields] = codec.read(wire.message(HAM, registered=1), False).receipt_fields
    pdu = codec.final_receipt(Owed("", RECIPIENT, SENDER, "", "expired", 0, 0), id, fields)
    read = wire.parse(pdu)
    assert (read.id, read.state) == (id, "EXPIRED")
    assert (read.sender, read.recipients) == (RECIPIENT, [SENDER])
    assert wire is SMPP or len(read.content) == {CMPP2: 60, CMPP3: 71}[wire]


def test_smpp_particulars():
    codec = Smpp()
    with pytest.raises(MalformedError) as overrun:
        codec.read(SMPP.message(HAM, options=tlv(0x1400, b"ab")[:-1]), False)
    assert overrun.value.status == 0xC0
    asking = [codec.read(SMPP.message(HAM, registered=n), False).receipt_fields for n in range(4)]
    assert list(map(bool, asking)) == [False, True, True, False]
    data_sm = SMPP.message(HAM, command=0x103, options=tlv(0x17, (60).to_bytes(4)))
    assert codec.read(data_sm, False).valid_until == pytest.approx(time.time() + 60, abs=30)
    partly = SMPP.pack(0x80000021, b"7\0\1" + b"\1\1%b\0" % b"139" + (11).to_bytes(4))
    assert (codec.answer(partly).status, codec.answer(partly).failed) == ("ok", {"139": 11})
    assert codec.login(SMPP.bind(), SMPP.pack(0x80000000))[1] is None


@pytest.mark.parametrize(
    "field, seconds",
    [(b"270102030405004-", 1798862645), (b"", None), (b"271302030405000+", None), (b"soon", None)],
)
def test_absolute_validity(field, seconds):
    assert valid_until(field) == seconds


def test_relative_validity():
    assert valid_until(b"000001020000000R") == pytest.approx(time.time() + 26 * 3600, abs=60)
    assert valid_until(b"000000000000000R") is None


@pytest.mark.parametrize(
    "header, place",
    [
        ("05 0003 07 0201", (7, 2, 1)),
        ("06 0804 0102 0303", (258, 3, 3)),
        ("05 0003 07 0203", None),
        ("05 0003 07 0200", None),
        ("05 0003 07 0101", None),
        ("04 0003 07 02", None),
        ("00", None),
    ],
)
def test_headers(header, place):
    assert sms.split_header(bytes.fromhex(header) + b"text") == (place, b"text")


def test_a_header_that_overruns_is_read_as_text():
    assert sms.split_header(b"Buy now") == (None, b"Buy now")


def test_a_missing_part_leaves_a_space_and_each_part_has_its_own_coding():
    parts = {1: (b"a", "ascii"), 2: ("发".encode("gbk"), "gb18030"), 4: (b"\0z", "utf-16-be")}
    assert sms.join(parts) == "a发 z"


@each_wire
@given(data=st.data())
def test_damaged_pdus_keep_the_fuzzers_promises(wire, data):
    pdu = bytearray(data.draw(st.sampled_from(samples(wire)))[4:])
    for _ in range(data.draw(st.integers(0, 3))):
        at = data.draw(st.integers(0, len(pdu)))
        pdu[at : at + data.draw(st.integers(0, 2))] = data.draw(st.binary(max_size=2))
    pdus.check(CODECS[wire], bytes(pdu))


@given(st.binary(max_size=40))
def test_any_user_data_is_read(data):
    udh.check(data)


def test_a_receipt_cut_anywhere_in_its_options_is_read_and_takes_another_id():
    codec, bare = Smpp(), SMPP.receipt("1234", with_options=False)
    whole = SMPP.receipt("1234") + tlv(0x1500, b"vendor")
    for size in range(len(bare), len(whole)):
        pdu = resized(whole[:size])
        assert set(codec.read(pdu, True).ids) == {"1234"}
        assert set(codec.read(codec.with_id(pdu, "ab"), True).ids) == {"ab"}
    assert codec.with_id(pdu, "ab") == resized(SMPP.receipt("ab") + tlv(0x1500, b"vendor")[:-1])


def test_an_smpp_client_is_told_to_retry_with_the_status_that_all_gateways_retry():
    assert Smpp().code("retry", inbound=False) == 0x58


@pytest.mark.parametrize("base", [10, 16], ids=["dlr_msgid 1", "dlr_msgid 2"])
def test_an_smpp_id_is_no_number_that_jasmin_would_convert(base):
    with pytest.raises(ValueError, match="invalid literal"):
        int(Smpp().new_id(), base)


@pytest.mark.parametrize("wire", [CMPP2, CMPP3], ids=lambda wire: wire.name)
@pytest.mark.parametrize("coding", [8, 9, 10, 11])
@pytest.mark.parametrize("command", [4, DELIVER])
def test_msg_fmt_8_to_11_are_ucs_2(wire, coding, command):
    part = CODECS[wire].read(wire.message(HAM, coding=coding, command=command), command == DELIVER)
    assert sms.decode(part.content, part.encoding) == HAM


@pytest.mark.parametrize("esm_class", [0x08, 0x10, 0x18])
def test_the_text_of_a_handsets_acknowledgement_is_read(esm_class):
    part = Smpp().read(SMPP.message(HAM, command=DELIVER, esm_class=esm_class), True)
    assert sms.decode(part.content, part.encoding) == HAM


@pytest.mark.parametrize("esm_class", [0x04, 0x08, 0x20])
def test_each_kind_of_report_names_its_message(esm_class):
    pdu = SMPP.message(b"id:51 stat:ENROUTE", command=DELIVER, coding=0, esm_class=esm_class)
    assert Smpp().read(pdu, True).ids == ["51"]


def test_cmpp_ranges_of_ids_neither_overlap_nor_wrap():
    serials = [int(Cmpp(3).new_id(99), 16) % 2**38 for _ in range(2000)]
    assert len({serial + n for serial in serials for n in range(99)}) == 2000 * 99
    assert max(serial % 2**16 for serial in serials) + 99 <= 2**16


def test_a_rejected_submit_gets_a_vendors_result():
    assert [Cmpp(3).code("reject", inbound) for inbound in (False, True)] == [199, 9]
