"""The trainer: a process that lives for one refit, so its memory and CPU never touch scoring.

Run by the daemon as `CHANNEL EDITION`. It prints the cause of a failure.
"""

import os
import sys
import threading
from typing import cast

from filterd import learn
from filterd.daemon import child
from filterd.errors import FilterdError
from filterd.message import Channel
from filterd.store import Store


def _end_with_parent() -> None:
    while child.receive():
        pass
    os._exit(1)


def _train() -> int:
    channel, edition = sys.argv[1:]
    if not (settings := child.receive()):
        return 1
    threading.Thread(target=_end_with_parent, daemon=True).start()
    os.nice(5)
    try:
        learn.refit(settings, Store(settings), cast(Channel, channel), replacing=int(edition))
    except FilterdError as error:
        print(error)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(_train())
