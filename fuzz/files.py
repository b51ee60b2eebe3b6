"""Fuzz the readers of attached files, guided by coverage. They run here without their sandbox.

    python -m fuzz.files -max_total_time=180 -timeout=3 FOLDER

FOLDER holds files to start from. An input fails if it crashes a parser, if what is read from it
could not be stored, or if finding its signals raises.
"""

import sys
import warnings

NAMES = ("a", "a.zip", "a.rar", "a.js", "a.html")


def check(data: bytes) -> None:
    # Imported here, so that the fuzzer can instrument them first.
    from msgspec import msgpack

    from filterd.message import Document, File
    from filterd.policy import bait
    from filterd.text.files import kinds
    from filterd.text.files.reader import read_file

    name = NAMES[len(data) % len(NAMES)]
    kind = kinds.kind_of(name, data)
    kinds.danger(name, kind, data)
    file = read_file(name, kind, data, "")
    assert msgpack.decode(msgpack.encode(file), type=File) == file

    text, locked = data[:2000].decode(errors="replace"), File(traits=(("encrypted", name),))
    document = Document(text, files=(file, locked), captions=(("corp.example", text),))
    list(bait.findings(document, frozenset(["corp.example"])))


def main() -> None:
    import atheris  # type: ignore[import-untyped]

    with atheris.instrument_imports(include=["filterd", "olefile", "rarfile"]):
        import filterd.policy.bait
        import filterd.text.files.reader  # noqa: F401

    warnings.simplefilter("ignore")
    atheris.Setup(sys.argv, check)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
