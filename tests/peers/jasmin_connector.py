"""Jasmin's own SMPP connector, at its default settings, sending one text.

jasmin_connector.py PORT ACCOUNT DLR_MSGID LOG_FILE TEXT, with the Python that has Jasmin. A queue
in memory stands in for RabbitMQ, and the 30 s before a retry are cut short. Each line of output is
what Jasmin did: requeued the message, finished with it, or published a response or a receipt.
"""

import json
import pickle
import sys
from types import SimpleNamespace

from jasmin.managers.configs import SMPPClientSMListenerConfig
from jasmin.managers.content import SubmitSmContent
from jasmin.managers.listeners import SMPPClientSMListener
from jasmin.protocols.smpp.configs import SMPPClientConfig
from jasmin.protocols.smpp.factory import SMPPClientFactory
from jasmin.routing.InterceptionTables import MOInterceptionTable
from smpp.pdu.pdu_types import RegisteredDelivery, RegisteredDeliveryReceipt
from twisted.internet import defer, reactor


def say(*words):
    print(json.dumps(words), flush=True)


class Broker:
    def __init__(self):
        self.chan, self.queue, self.message = self, defer.DeferredQueue(), None

    def basic_ack(self, _tag):
        say("finished")

    def basic_reject(self, delivery_tag, requeue):
        say("requeued" if requeue else "dropped")
        if requeue:
            self.queue.put(self.message)

    def publish(self, exchange, routing_key, content):
        properties = content.properties
        is_receipt = routing_key == "dlr.deliver_sm"
        id = properties["message-id"] if is_receipt else properties["headers"].get("smpp_msgid")
        say("receipt" if is_receipt else "response", content.body, id)


class Listener(SMPPClientSMListener):
    def submit_sm_resp_event(self, result, message):
        # Jasmin 0.11.1 reads the response from the request, where its SMPP library puts none.
        result.request.response = result.response
        return super().submit_sm_resp_event(result, message)

    def rejectAndRequeueMessage(self, message, delay=True):
        return super().rejectAndRequeueMessage(message, 0.05)


def main(port, account, bases, log_file, text):
    config = SMPPClientConfig(
        id="filterd",
        port=int(port),
        username=account,
        dlr_msg_id_bases=int(bases),
        submit_sm_throughput=0,
        log_file=log_file,
    )
    settings, factory, broker = SMPPClientSMListenerConfig(), SMPPClientFactory(config), Broker()
    settings.log_file = log_file
    router = SimpleNamespace(getMOInterceptionTable=MOInterceptionTable)
    listener = Listener(settings, factory, broker, None, router)
    factory.msgHandler = listener.deliver_sm_event_interceptor
    listener.setSubmitSmQ(broker.queue)
    pdu = listener.SMPPOperationFactory.SubmitSM(
        text.encode("utf-16-be"),
        8,
        source_addr=b"10690000",
        destination_addr=b"13800138000",
        registered_delivery=RegisteredDelivery(
            RegisteredDeliveryReceipt.SMSC_DELIVERY_RECEIPT_REQUESTED
        ),
    )
    content = SubmitSmContent(1, pickle.dumps(pdu), "replies")
    broker.message = SimpleNamespace(content=content, delivery_tag=1, routing_key="submit")
    broker.queue.get().addCallback(listener.submit_sm_callback)
    factory.connectAndBind().addCallback(lambda _: broker.queue.put(broker.message))
    reactor.run()


if __name__ == "__main__":
    main(*sys.argv[1:])
