"""The site that receives the cases."""

from collections.abc import Sequence

from filterd.config import MailSettings, Settings
from filterd.learning import learn
from filterd.learning.refit import refit
from filterd.message import Context, Example, Message
from filterd.pipeline.judge import Judge
from filterd.pipeline.live import LiveJudge
from filterd.policy.origin import message_id
from filterd.store import Store
from filterd.store.audit import Actor, Event
from tests.attacks import cases


def site(folder: str, examples: Sequence[Example] = ()) -> Judge:
    """One whose users have sent the mails that the cases reply to."""
    mail = MailSettings(local_domains=cases.DOMAINS, authserv_ids=(cases.AUTHSERV_ID,))
    settings = Settings(state=folder, mail=mail)
    store = Store(settings)
    if examples:
        learn.teach(store, Event.new(Actor("benchmark"), "train"), "mail", examples)
        refit(settings, store, "mail")
    live = LiveJudge(settings, store)
    for sent in cases.sent():
        live.correspondents.note(message_id(sent.raw), sent.recipients)
    live.correspondents.save(store)
    live.refresh()
    return live.judge


def action_for(judge: Judge, case: cases.Case) -> str:
    message = Message("mail", "benchmark", case.raw, context=Context(client=case.client))
    return judge.one(message).outcome().decision.action
