"""A mail reads the same compiled as it does run from the source."""

import shutil
import subprocess
import sys

from filterd.classifier.scanner import COMPILED
from tests.harness import ROOT, need

SCRIPT = """
import random
from filterd.text import links
from filterd.text.mail.document import skim_mail
from fuzz.mime import WORDS

print(links.__file__.endswith(".py"))
rng = random.Random(0)
words = WORDS + [word.encode() for word in "http:// www. a.com . / %41 @ 。 ．cn 票 é 😀".split()]
for head in [b"", b"\\n", b"Content-Type: text/html; charset=utf-8\\n\\n"] * 300:
    document = skim_mail(head + b"".join(rng.choices(words, k=40))).document
    print(ascii((document, links.links(document))))
"""


def test_both_give_the_same_documents_and_links(tmp_path):
    need(COMPILED, "the compiled loops; install gcc and python3-dev, and then filterd again")
    for name in "filterd", "fuzz":
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("*.so"))
    compiled, plain = (
        subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=folder).splitlines()
        for folder in (ROOT, tmp_path)
    )
    assert (compiled[0], plain[0]) == (b"False", b"True")
    assert compiled[1:] == plain[1:]
