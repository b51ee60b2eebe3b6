"""What a limited user may see and change. `Store.within` applies it to every query.

A user reaches a whole message, with all its recipients, if it is from one of their accounts or is
outbound from one of their domains. Of any other mail, they reach only the recipients in their
domains.
"""

from msgspec import Struct

from filterd.addresses import canonical_account, canonical_address, domain_of, parents
from filterd.policy.rules import Rule
from filterd.store.engine import Condition, slots


class Reach(Struct, frozen=True):
    login: str = ""
    """The user's name. A limited user sees only their own part of the history."""
    domains: tuple[str, ...] = ()
    accounts: tuple[str, ...] = ()
    mailbox: str = ""
    """Set for a recipient on their own page, who reaches only the mail held for this mailbox."""

    @property
    def is_limited(self) -> bool:
        return bool(self.domains or self.accounts or self.mailbox)

    def has_message(self, account: str, direction: str, sender: str) -> bool:
        """Whether a message is within reach for all of its recipients."""
        if not self.is_limited or canonical_account(account) in self.accounts:
            return True
        return direction == "out" and self._has_domain(domain_of(canonical_address(sender)))

    def has_recipient(self, address: str) -> bool:
        mailbox = canonical_address(address)
        return bool(mailbox) and (mailbox == self.mailbox or self._has_domain(domain_of(mailbox)))

    def has_rule(self, rule: Rule) -> bool:
        """Whether the rule applies only to what is within reach."""
        if not self.is_limited or rule.account in self.accounts or self._has_domain(rule.domain):
            return True
        # An operator may have made a rule for a recipient that they are not to lift.
        return self.has_recipient(rule.recipient) and not (self.mailbox and rule.always)

    def _has_domain(self, domain: str) -> bool:
        return any(each in self.domains for each in parents(domain))

    def messages(self) -> Condition:
        """`has_message`, for the table of messages."""
        ours, values = self._in_domains("sender_mailbox")
        accounts = f"account_key IN ({slots(self.accounts)})" if self.accounts else "false"
        return f"({accounts} OR (direction = 'out' AND {ours}))", [*self.accounts, *values]

    def recipients(self) -> Condition:
        """`has_recipient`, for the table of recipients."""
        return ("mailbox = ?", [self.mailbox]) if self.mailbox else self._in_domains("mailbox")

    def _in_domains(self, column: str) -> Condition:
        test = f"substr({column}, length({column}) - CAST(? AS integer)) IN (?, ?)"
        tests = " OR ".join([test] * len(self.domains)) or "false"
        values = [each for name in self.domains for each in (len(name), f"@{name}", f".{name}")]
        return f"(instr({column}, '@') > 0 AND ({tests}))", list(values)


EVERYTHING = Reach()
