"""Runs a script under Jasmin's own interceptor. Start it with the Python that has Jasmin.

Each line of input is a JSON object: a message for Jasmin to split as its HTTP API does, or a PDU
as from an SMPP peer. Each line of output is what the interceptor answered.
"""

import io
import json
import pickle
import sys
from pathlib import Path

from jasmin.interceptor.configs import InterceptorPBConfig
from jasmin.interceptor.interceptor import InterceptorPB
from jasmin.protocols.smpp.operations import SMPPOperationFactory
from jasmin.routing.jasminApi import Connector, Group, User
from jasmin.routing.Routables import RoutableDeliverSm, RoutableSubmitSm
from smpp.pdu.operations import DeliverSM
from smpp.pdu.pdu_encoding import PDUEncoder


def routable(case):
    if "pdu" in case:
        pdu = PDUEncoder().decode(io.BytesIO(bytes.fromhex(case["pdu"])))
    else:
        pdu = SMPPOperationFactory(long_content_split=case["split"]).SubmitSM(
            case["text"].encode("utf-16-be"), 8, source_addr=None, destination_addr=b"13800138000"
        )
    if isinstance(pdu, DeliverSM):
        return RoutableDeliverSm(pdu, Connector("operator"))
    return RoutableSubmitSm(pdu, User(1, Group(1), "app", "secret"))


def main(script, log_file):
    config = InterceptorPBConfig()
    config.log_file = log_file
    interceptor, code = InterceptorPB(config), Path(script).read_text("ascii")
    for line in sys.stdin:
        result = interceptor.perspective_run_script(code, pickle.dumps(routable(json.loads(line))))
        print(json.dumps(pickle.loads(result).getTags() if isinstance(result, bytes) else result))


if __name__ == "__main__":
    main(*sys.argv[1:])
