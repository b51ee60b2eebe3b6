"""Adds filterd's milter, and the way back in, to Postfix's settings. It is safe to run again.

Postfix tells a milter nothing of a REDIRECT, BCC, HOLD or FILTER, and forgets it with the mail that
the milter holds. So the way back in consults the site's tables again, for those actions alone.
"""

import argparse
import re
import subprocess
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path

MILTER, RELAY = "inet:127.0.0.1:10026", "127.0.0.1:10025"
CLEANUP = "filterd-cleanup"

ROUTING_ONLY = (
    r"regexp:{ {/^((REDIRECT|BCC|HOLD|FILTER)\b.*)/ $1}"
    r" {/^(OK\b|permit$|[0-9]+$)/ OK} {/^/ DUNNO} }"
)
"""Edits a table's result. OK stays, since it exempts a mail from the tables after it."""

INBOUND_ONLY = r"check_helo_access regexp:{ {!/^inbound\.filterd-/ OK} }"
"""Digests, and mail from the site's own users, are as trusted as they were on the way in."""

LISTS = {
    "client": ("client", "helo"),
    "helo": ("sender",),
    "sender": ("relay",),
    "recipient": ("recipient",),
    "data": ("data",),
    "end_of_data": ("end_of_data",),
}
"""Which of the site's lists each list of the way back in repeats. Its relay list is taken."""

CHECKS = ("header_checks", "mime_header_checks", "nested_header_checks", "body_checks")


def words(value: str) -> list[str]:
    """The items of a list, of which one may have anything between braces."""
    items, depth = [""], 0
    for character in value:
        depth += (character == "{") - (character == "}")
        if depth or character not in ", \t":
            items[-1] += character
        elif items[-1]:
            items.append("")
    return list(filter(None, items))


class Postfix:
    def __init__(self, folder: str | None) -> None:
        self._command = ["postconf", *(["-c", folder] if folder else [])]
        self.written, self.main, self.master = map(self._read, ("-n", "-x", "-Px"))
        self.services = {line.split()[0] for line in self.postconf("-M").splitlines()}

    def postconf(self, *arguments: str) -> str:
        return subprocess.check_output([*self._command, *arguments], text=True)

    def _read(self, option: str) -> dict[str, str]:
        lines = (line.partition(" =") for line in self.postconf(option).splitlines())
        return {name: value.strip() for name, _, value in lines}

    def on_port_25(self, name: str) -> str:
        return self.master.get(f"smtp/inet/{name}", self.main.get(name, ""))


def milters(postfix: Postfix, ours: str) -> str:
    """With ours last, and deferring mail while it is down, whatever the others do."""

    def is_ours(milter: str) -> bool:
        return "filterd" in milter or bool(re.search(rf":{ours.rpartition(':')[2]}\b", milter))

    listed = words(postfix.written.get("smtpd_milters", ""))
    if not any(map(is_ours, words(postfix.main["smtpd_milters"]))):
        listed.append(ours)
    return ", ".join(
        f"{{ {milter}, default_action=tempfail }}"
        if is_ours(milter) and milter[0] not in "{$"
        else milter
        for milter in listed
    )


def routing(table: str) -> str:
    return f"pipemap:{{ {table}, {ROUTING_ONLY} }}"


def restrictions(postfix: Postfix, name: str, kind: str) -> Iterator[str]:
    """A list's look-ups of a sender or recipient, with its classes', and any `permit`."""
    # A table that stands alone is of the list's own kind.
    check = default = f"check_{kind}_access"
    for word in words(postfix.on_port_25(name)):
        if word in words(postfix.main["smtpd_restriction_classes"]):
            yield from restrictions(postfix, word, kind)
        elif word == "permit":
            yield word
        elif ":" in word and check in ("check_sender_access", "check_recipient_access"):
            yield f"{check} {routing(word)}"
        check = word if word.startswith("check_") and ":" not in word else default


def repeated_restrictions(postfix: Postfix) -> dict[str, str]:
    lists = {
        ours: [
            restriction
            for kind in theirs
            for restriction in takewhile(
                "permit".__ne__, restrictions(postfix, f"smtpd_{kind}_restrictions", kind)
            )
        ]
        for ours, theirs in LISTS.items()
    }
    # A content filter comes after the milter, so it has not seen a held mail.
    if (later := postfix.on_port_25("content_filter")) and not later.startswith("filterd:"):
        lists["client"].insert(0, f"check_sender_access static:{{FILTER {later}}}")
    return {
        f"smtpd_{name}_restrictions": ", ".join([INBOUND_ONLY, *found])
        for name, found in lists.items()
        if found
    }


def repeated_checks(postfix: Postfix) -> dict[str, str]:
    """Their edits are in the held copy already. Behind a proxy they are not, and must all run."""
    if postfix.on_port_25("smtpd_proxy_filter") or not any(map(postfix.main.get, CHECKS)):
        return {}
    return {name: ", ".join(map(routing, words(postfix.main[name]))) for name in CHECKS}


def install(postfix: Postfix, milter: str, relay: str) -> None:
    main, master = {"smtpd_milters": milters(postfix, milter)}, {}
    port = f"{relay}/inet"
    is_new = not {relay, relay.replace("127.0.0.1", "localhost")} & postfix.services
    is_ours = is_new or postfix.master.get(f"{port}/syslog_name") == "postfix/filterd"
    # Tables that are written in the settings need 3.7.
    version = [int(number) for number in re.findall(r"\d+", postfix.main["mail_version"])]
    if is_ours and version >= [3, 7]:
        lists, checks = repeated_restrictions(postfix), repeated_checks(postfix)
        for service, found in ((port, lists), (f"{CLEANUP}/unix", checks)):
            for name, value in found.items():
                main[f"filterd_{name}"] = value.replace("$", "$$")
                master[f"{service}/{name}"] = f"$filterd_{name}"
        if lists:
            master[f"{port}/smtpd_delay_reject"] = "yes"
        if checks or CLEANUP in postfix.services:
            master[f"{port}/cleanup_service_name"] = CLEANUP if checks else "cleanup"
        # What an earlier run took from tables that have gone since.
        for name in (*CHECKS, *(f"smtpd_{kind}_restrictions" for kind in LISTS)):
            if f"filterd_{name}" in postfix.written:
                main.setdefault(f"filterd_{name}", "")
    else:
        print(f"A release by {relay} will not follow the REDIRECT of an access table.")

    if is_new:
        entry = Path(__file__).with_name("relay.master.cf").read_text().replace(RELAY, relay)
        with Path(postfix.main["config_directory"], "master.cf").open("a") as file:
            file.write(f"\n{entry}")
    if CLEANUP in master.values() and CLEANUP not in postfix.services:
        postfix.postconf("-Me", f"{CLEANUP}/unix = {CLEANUP} unix n - n - 0 cleanup")
    if master:
        postfix.postconf("-Pe", *map("=".join, master.items()))
    postfix.postconf("-e", *map("=".join, main.items()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", help="the folder of main.cf")
    parser.add_argument("--milter", default=MILTER, help="milter.listen, as Postfix writes it")
    parser.add_argument("--relay", default=RELAY, help="mail.relay")
    options = parser.parse_args()
    install(Postfix(options.config), options.milter, options.relay)
