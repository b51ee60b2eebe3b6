"""Signals: named facts about a message that are not its words. docs/signals.md gives the reasons.

`config.SignalWeights` has their weights. `bait` and `origin` find them.
"""

from collections.abc import Sequence

from filterd.config.signals import SignalWeights
from filterd.message import Signal
from filterd.policy.bait import LONE_SCRIPT
from filterd.policy.origin import RETURNED, SENT_BY_US, Finding

MAX_DETAIL = 200
DOUBTFUL_PROGRAM = 4.5
"""The most that a program weighs where honest mail looks the same. It tags, and does not hold."""

_OF_FILES = ("program", "script", "password", "login_page", "active_page")
_OF_TRUST = ("reply", "correspondent")

WORDING = {
    "program": "A program, script or disk image is attached",
    "script": "Macros or source code are attached",
    "password": "An attachment is encrypted, and the mail gives its password",
    "login_page": "An attached page asks for a password, or is only a form or a script",
    "active_page": "An attached page has a form or a script",
    "unreadable": "An attachment could not be read within the limits",
    "damaged": "An attachment is damaged",
    "misleading_link": "A link's text names one domain, and it leads to another",
    "own_link": "That link's text names our own domain",
    "program_link": "A link leads to a program",
    "unannounced_program": "The text does not say that it is software",
    "image_only": "There is an image and hardly any text",
    "qr_link": "A QR code holds a link",
    "qr_only": "There is a QR code with a link, and hardly any text",
    "dmarc_fail": "The From address fails DMARC",
    "forged": "Its domain says that such mail is not its own",
    "two_authors": "From has addresses at two domains",
    "own_domain": "From is at our own domain, but the mail came from outside",
    "own_name": "A stranger's display name has our domain in it",
    "misleading_name": "The display name is one domain, and the address is at another",
    "lookalike": "A domain looks like ours or a correspondent's",
    "namesake": "The sender's domain shares a name with ours or a correspondent's",
    "reply_elsewhere": "A reply would go to another domain",
    "flagged_upstream": "The filter in front of us flagged it",
    "reply": "It replies to a mail that we sent",
    "correspondent": "The sender is authenticated, and our users have written to them",
}


def weighed(findings: Sequence[Finding], weights: SignalWeights) -> Sequence[Signal]:
    """The signals, strongest first. Each counts once, and one whose weight is 0 is left out."""
    found: dict[str, str] = {}
    for name, detail in findings:
        found.setdefault(name, detail)
    is_doubtful = "program" not in found or RETURNED in found
    left_out: tuple[str, ...] = ()
    if SENT_BY_US in found:
        left_out = _OF_FILES
    elif RETURNED in found and "program" in found:
        # A hijacked correspondent can write a bounce too, so trust must not offset its program.
        left_out = _OF_TRUST
    elif LONE_SCRIPT in found:
        found.setdefault("program", found[LONE_SCRIPT])
    signals = []
    for name, detail in found.items():
        if name in WORDING and name not in left_out and (weight := getattr(weights, name)):
            if name == "program" and is_doubtful:
                weight = min(weight, DOUBTFUL_PROGRAM)
            signals.append(Signal(name, weight, detail[-MAX_DETAIL:]))
    return sorted(signals, key=lambda signal: -abs(signal.weight))
