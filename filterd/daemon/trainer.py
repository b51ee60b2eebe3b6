"""The trainer: a process that lives for one refit, so its memory and CPU never touch scoring.

Run by the daemon as `CHANNEL EDITION`.
"""

import os
import sys
import threading
from typing import cast

from filterd.config import Settings
from filterd.daemon import child
from filterd.learning.refit import refit
from filterd.message import Channel
from filterd.store import Store


def _end_with_parent() -> None:
    while child.receive():
        pass
    os._exit(1)


def _train(settings: Settings) -> None:
    channel, edition = sys.argv[1:]
    threading.Thread(target=_end_with_parent, daemon=True).start()
    os.nice(5)
    refit(settings, Store(settings), cast(Channel, channel), replacing=int(edition))


if __name__ == "__main__":
    child.run(_train)
