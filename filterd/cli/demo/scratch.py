"""The demo: a scratch daemon, with sample mail and SMS sent through its real listeners.

It uses free ports on loopback and a temporary folder, and leaves nothing behind.
"""

import asyncio
import signal
import tomllib
from collections.abc import Callable
from contextlib import AsyncExitStack
from importlib import resources
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from filterd import config, log, web
from filterd.cli.demo.peers import Peers, Sample
from filterd.config.listeners import HttpSettings, SmppSettings, SmtpSettings
from filterd.daemon.main import running
from filterd.daemon.sockets import listen
from filterd.errors import UnavailableError
from filterd.pipeline.services import Services
from filterd.policy.outcome import Verdict
from filterd.policy.rules import Rule
from filterd.review import choices
from filterd.review.rules import add_rules
from filterd.store.audit import Actor
from filterd.store.filters import Filter

Say = Callable[[str], None]

_ANY_PORT = "127.0.0.1:0"
_TOO_BROAD = "报销"
_DEMO = Actor("demo")


async def run(say: Say, *, once: bool) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="filterd-demo-")))
        log.output.descriptor = stack.enter_context((folder / "log").open("wb")).fileno()
        peers = await stack.enter_async_context(Peers())
        settings = config.Settings(
            state=str(folder),
            classifier=config.ClassifierSettings(min_examples=0),
            mail=config.MailSettings(relay=peers.relay),
            smtp=SmtpSettings(listen=_ANY_PORT),
            smpp=SmppSettings(listen=_ANY_PORT, upstream=peers.smsc),
            http=HttpSettings(listen=_ANY_PORT),
        )
        sockets = listen(settings)
        ports = {name: listening.getsockname()[1] for name, listening in sockets.items()}
        services, _ = await stack.enter_async_context(running(settings, sockets))
        await peers.connect(ports["smtp"], ports["smpp"])
        await _filter(say, services, peers)
        await _release(say, services, peers)
        if not once:
            link = web.sign_in_link(services, f"http://127.0.0.1:{ports['http']}")
            say(f"\nReview the rest at {link}")
            say(f"Or sign in there with the token {services.token}")
            say("Ctrl-C ends the demo.")
            await stop.wait()


def _samples() -> list[Sample]:
    text = resources.files("filterd").joinpath("data/demo.toml").read_text("utf-8")
    return msgspec.convert(tomllib.loads(text)["message"], list[Sample])


async def _filter(say: Say, services: Services, peers: Peers) -> None:
    rule = Rule("block", "phrase")
    await asyncio.to_thread(add_rules, services.store, _DEMO, rule, [_TOO_BROAD])
    await asyncio.to_thread(services.live.refresh)
    say("Mail goes through the SMTP proxy, and SMS through the SMPP proxy.")
    say("A new site only tags until it has been taught; this one may hold from the start.")
    say(f"It has one rule, too broad on purpose: block the phrase {_TOO_BROAD}.\n")
    say("channel  action      P(spam)  next hop   message")
    for sample in _samples():
        delivered = await peers.send(sample)
        message = sample.message()
        verdict = Verdict.of(message, services.screen.weigh(message))
        say(
            f"{sample.channel:9}{verdict.action:12}{verdict.probability:<9.3f}"
            f"{'has it' if delivered else 'nothing':11}{sample.summary()}"
        )


async def _release(say: Say, services: Services, peers: Peers) -> None:
    say("\nThe rule held three real messages. Releasing two, and leaving one for you:")
    store = services.store
    ids = await asyncio.to_thread(store.queue.ids, Filter(search=_TOO_BROAD))
    ids = ids[1:]
    before = len(peers.delivered)
    await choices.carry_out(services.settings, store, _DEMO, choices.Choice("release", ids))
    try:
        async with asyncio.timeout(30):
            while len(peers.delivered) < before + len(ids):  # noqa: ASYNC110
                await asyncio.sleep(0.05)
    except TimeoutError:
        raise UnavailableError("a released message did not reach the next hop") from None
    for sample in _samples():
        if any(sample.original() in arrived for arrived in peers.delivered[before:]):
            say(f"{sample.channel:9}{'released':21}{'has it':11}{sample.summary()}")
