"""Putting subscribers who opt out on their account's `to` list.

The reply goes on at once. The number waits in memory until a `save` succeeds.
"""

from contextlib import suppress

from msgspec.structs import replace

from filterd.addresses import canonical_account
from filterd.errors import InputError
from filterd.log import log
from filterd.policy.decide import Case
from filterd.policy.rulebook import Rulebook
from filterd.policy.rules import Rule, checked_pattern
from filterd.store import Store
from filterd.store.audit import Actor, Event
from filterd.text.complaints import is_complaint
from filterd.text.sms import is_opt_out

_SUBSCRIBERS = Actor("opt-out")


class OptOuts:
    def __init__(self) -> None:
        self.unsaved: set[tuple[Rule, str]] = set()

    def note(self, case: Case, rules: Rulebook) -> None:
        text, account = case.document.text, canonical_account(case.message.context.account)
        # Without an account, the rule would block the number for every account.
        if not (account and (is_opt_out(text) or is_complaint(text))):
            return
        form = Rule("block", "to", account=account, direction="out", list=f"opt-outs-{account}")
        # A sender that is a name, and not a number, cannot be blocked.
        with suppress(InputError):
            number = checked_pattern("to", case.message.sender)
            if all(rule.list != form.list for rule in rules.naming(number)):
                self.unsaved.add((form, number))

    def save(self, store: Store) -> None:
        """Add the waiting numbers to their lists. It blocks, so call it in a thread."""
        lists: dict[Rule, list[str]] = {}
        for form, number in self.unsaved.copy():
            lists.setdefault(form, []).append(number)
        for form, numbers in lists.items():
            event = Event.new(_SUBSCRIBERS, "add rule")
            try:
                store.rules.add_many(form, numbers, event, whole_list=False)
            except InputError as error:
                # Somebody has made a list of that name for another purpose.
                log.warning("opt_outs_unlisted", list=form.list, error=str(error))
                store.rules.add(replace(form, list=""), numbers, event)
            self.unsaved -= {(form, number) for number in numbers}
