"""A Jasmin interceptor, for MT and MO messages, that asks filterd's HTTP API for a verdict.

What filterd would hold is refused, and what it would tag gets the tag "spam". If filterd cannot be
asked, the message passes with the tag "unchecked". See docs/sms.md.

Jasmin runs this text with `routable` set, and a function here cannot see the names outside it.
So there is one function, with its own imports. Jasmin reads the file as ASCII in some locales.
"""


def filterd_action(routable):
    import json
    import logging
    import os
    import re
    import unicodedata
    import urllib.request
    from pathlib import Path

    from smpp.pdu.pdu_encoding import DataCodingEncoder, EsmClassEncoder

    url = os.environ.get("FILTERD_URL", "http://127.0.0.1:8025")
    token_file = os.environ.get("FILTERD_TOKEN_FILE", "/etc/jasmin/filterd.token")
    is_inbound = hasattr(routable, "connector")
    # Scripts run one at a time, so every message waits behind a slow answer.
    seconds = 1
    # One part is weaker evidence than the whole message.
    part_probability = 0.997
    opt_out = (
        r"\W*(td|t|n|r|qx|0{4,5}|\u9000[\u8ba2\u8a02]|\u53d6\u6d88|\u62d2\u6536"
        r"|stop( ?all)?|unsubscribe|cancel|end|quit)\W*"
    )

    def byte(pdu, name, encoder):
        value = pdu.params.get(name) or 0
        return value if isinstance(value, int) else encoder().encode(value)[0]

    def raw(value):
        return value.encode() if isinstance(value, str) else value or b""

    def encoding(coding):
        """None for a binary payload (3GPP TS 23.038 4, SMPP 3.4 5.2.19)."""
        if coding < 0x10:
            named = {2: None, 3: "latin-1", 4: None, 8: "utf-16-be", 15: "gb18030"}
            return named.get(coding, "utf-8")
        if coding < 0x80:
            return None if coding & 0x20 else ("utf-8", None, "utf-16-be", "utf-8")[coding >> 2 & 3]
        if coding >= 0xF0:
            return None if coding & 4 else "utf-8"
        return "utf-16-be" if coding >= 0xE0 else "utf-8"

    def user_data(pdu):
        data = raw(pdu.params.get("message_payload") or pdu.params.get("short_message"))
        return data[data[0] + 1 :] if data and esm_class & 0x40 else data

    def ask(text):
        question = {"text": text, "explain": False}
        for key, name in (("sender", "source_addr"), ("recipient", "destination_addr")):
            question[key] = raw(first.params.get(name)).decode("latin-1")
        if is_inbound:
            question["direction"] = "in"
        else:
            question |= {"direction": "out", "account": routable.user.username}
        headers = {
            "Authorization": f"Bearer {Path(token_file).read_text().strip()}",
            "Content-Type": "application/json",
        }
        request = urllib.request.Request(f"{url}/v1/check", json.dumps(question).encode(), headers)
        # No message may go to a web proxy that the environment happens to name. Jasmin runs
        # this for each message, and the default opener would load every CA each time.
        opener = urllib.request.OpenerDirector()
        secure = url.startswith("https:")
        opener.add_handler(
            (urllib.request.HTTPSHandler if secure else urllib.request.HTTPHandler)()
        )
        with opener.open(request, timeout=seconds) as response:
            if response.status != 200:
                raise OSError(f"status {response.status}")
            verdict = json.load(response)
            return (
                verdict | {"action": "pass"} if "Filterd-Observe" in response.headers else verdict
            )

    try:
        pdus = [first := routable.pdu]
        # A long message from the HTTP API comes as a chain. Others come part by part.
        while hasattr(pdus[-1], "nextPdu"):
            pdus.append(pdus[-1].nextPdu)
        esm_class = byte(first, "esm_class", EsmClassEncoder)
        codec = encoding(byte(first, "data_coding", DataCodingEncoder))
        is_receipt = esm_class & 0x3C and is_inbound
        if is_receipt or not codec:
            return "pass"
        text = b"".join(map(user_data, pdus)).decode(codec, "replace")
        if re.fullmatch(opt_out, unicodedata.normalize("NFKC", text), re.IGNORECASE):
            return "pass"
        verdict = ask(text)
        is_part = len(pdus) == 1 and (esm_class & 0x40 or first.params.get("sar_msg_ref_num"))
        unsure = verdict["reason"] == "model" and verdict["probability"] < part_probability
        return "tag" if is_part and unsure and verdict["action"] != "pass" else verdict["action"]
    except Exception as error:
        # Jasmin would refuse the message if this were raised.
        cause = error if isinstance(error, OSError) else type(error).__name__
        logging.getLogger("jasmin-interceptor-pb").warning("filterd was not asked: %s", cause)
        return "unchecked"


action = filterd_action(routable)  # noqa: F821
if action == "quarantine":
    # ESME_RSUBMITFAIL to a client, ESME_RX_P_APPN to an SMSC: gateways retry neither.
    smpp_status = 0x65 if hasattr(routable, "connector") else 0x45  # noqa: F821
    http_status = 403
elif action != "pass":
    routable.addTag("spam" if action == "tag" else action)  # noqa: F821
