"""python -m benchmarks.speed CORPORA [PART...]: print a Markdown table for each part."""

import argparse
import os
import platform
import resource
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.speed import aggregator, commands, daemon, features, journal, mail, rules, sms
from benchmarks.speed.bench import Bench

PARTS = {
    "mail": mail.gateways,
    "stock": mail.stock,
    "postfix": mail.postfix,
    "sms": sms.proxies,
    "accounts": aggregator.accounts,
    "release": aggregator.release,
    "lists": rules.lists,
    "journal": journal.journal,
    "batch": commands.batch,
    "train": commands.train,
    "teach": daemon.teach,
    "spread": daemon.spread,
    "start": daemon.start,
    "workers": daemon.workers,
    "sizes": mail.sizes,
    "hostile": mail.hostile,
    "growth": commands.growth,
    "features": features.tenfold,
    "database": sms.database,
    "soak": daemon.soak,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"no such part: {min(unknown)}")
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    print(f"{os.cpu_count()} cores, Python {platform.python_version()}")
    for name in arguments.parts or PARTS:
        print(f"\n### {name}\n", flush=True)
        with TemporaryDirectory() as folder:
            PARTS[name](Bench(arguments.corpora, Path(folder)))


main()
