"""Present-day attacks and their honest counterparts, and what attachments cost. Prints Markdown.

python -m benchmarks.attacks rates CORPORA
python -m benchmarks.attacks files
"""

import resource
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import psutil

from benchmarks import corpora
from filterd.message import Message
from tests.attacks import cases, files
from tests.attacks.hostile import HOSTILE
from tests.attacks.judging import action_for, site

_LINE = "第三季度采购评审会议纪要：与会人员讨论了交货期、验收标准和下一步的安排。"


@click.group()
def main() -> None:
    pass


@main.command()
@click.argument("folder", type=Path)
def rates(folder: Path) -> None:
    taught = [
        each.example() for name in ("mail-zh", "mail-en") for each in corpora.load(folder, name)
    ]
    print(
        "| site | ham tagged | ham held | spam tagged | spam held | wrong |\n"
        "|---|--:|--:|--:|--:|---|"
    )
    for title, examples in ("fresh", []), ("taught both mail corpora", taught):
        with TemporaryDirectory() as state:
            judge = site(state, examples)
            judged = [(case, action_for(judge, case)) for case in cases.load()]
        counts = Counter((case.label, action) for case, action in judged)
        cells = (counts[label, act] for label in ("ham", "spam") for act in ("tag", "quarantine"))
        wrong = (
            case.name for case, action in judged if (action == "pass") != (case.label == "ham")
        )
        print(f"| {title} |", " | ".join(map(str, cells)), f"| {', '.join(wrong)} |")


def _usual() -> Iterator[tuple[str, bytes]]:
    code, photo = files.qr("https://tickets.example/a"), files.picture(4000, 3000, "JPEG")
    for size, text in ("small", _LINE), ("large", "\n".join(f"{n} {_LINE}" for n in range(3000))):
        images = [code] if size == "small" else [code, photo]
        for build in (files.docx, files.xlsx, files.pptx, files.pdf):
            yield f"{size}.{build.__name__}", build(text, *images)
        yield f"{size}.html", "".join(f"<p>{line}</p>" for line in text.split()).encode()
        yield f"{size}.svg", f"<svg><text>{text}</text></svg>".encode()
        members = {
            f"{n}.docx": files.docx(f"{n} {_LINE}") for n in range(1 if size == "small" else 100)
        }
        yield f"{size}.zip", files.zipped(members)
        yield f"{size}.7z", files.seven_zipped(members)
    yield "QR code.png", code
    yield "screenshot.png", files.picture(1920, 1080)
    yield "12 megapixels.jpg", photo
    yield "scan of 1 page.pdf", files.scan()
    yield "scan of 30 pages.pdf", files.scan(30)


@main.command("files")
def time_files() -> None:
    print("| file | KB | ms | signals |\n|---|--:|--:|---|")
    with TemporaryDirectory() as state:
        judge = site(state)

        def judged(name: str, data: bytes) -> tuple[float, list[str]]:
            raw = files.mail("a@partner.example", "纪要", text=_LINE, files={name: data})
            started = time.perf_counter()
            signals = judge.one(Message("mail", "benchmark", raw)).case.signals
            return time.perf_counter() - started, [signal.name for signal in signals]

        for name, data in (*_usual(), *((name, build()) for name, build in HOSTILE.items())):
            # Another name each time, or the file would be known again and not read.
            runs = [judged(f"{run} {name}", data) for run in range(1 if name in HOSTILE else 3)]
            seconds, signals = min(runs)
            print(
                f"| {name} | {len(data) // 1024:,} | {seconds * 1000:,.0f} | {', '.join(signals)} |"
            )
            judged(f"{name}.txt", b"The next file finds the sandbox running.")
        for child in psutil.Process().children():
            child.kill()
            child.wait()
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024
    print(f"\nThe sandbox took at most {peak:,} MB.")


if __name__ == "__main__":
    main()
