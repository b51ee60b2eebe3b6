"""The loops give the same results compiled as they do run from their source."""

import json
import shutil
import subprocess
import sys

from filterd.classifier.scanner import COMPILED
from tests.harness import ROOT, need

# Seeded texts of every kind of character, a model with a lesson, and all that the loops give.
SCRIPT = """
import json, random
from filterd.classifier.model import initial_model
from filterd.classifier.scanner import COMPILED
from filterd.classifier.starter import load_written
from filterd.config import ClassifierSettings
from filterd.message import Document, Example

rng, results = random.Random(0), []
for channel in "sms", "mail":
    model = initial_model(channel, ClassifierSettings())
    texts = [each.document.text for each in load_written(model.recipe)[:60]]
    odd = "佰家樂酉己资发漂a1，* 。\\u200b\\U00020000"
    texts += ["".join(rng.choices(odd, k=size)) for size in range(80)]
    texts += [filler.join(text) for filler, text in zip(" x7，", texts)] + ["\\n".join(texts)]
    model = model.corrected([Example(Document(text), "spam") for text in texts[:3]])
    for text in texts:
        document = Document(text, rng.choice(texts)[:30], asides=rng.choice(["", *texts[:2]]))
        whole, passage, cut = model.weigh(document, 99)
        results.append([whole, passage, cut.text, model.recipe.terms(document).tolist()])
print(json.dumps([COMPILED, results]))
"""


def test_both_give_the_same_terms_scores_and_passages(tmp_path):
    need(COMPILED, "the compiled loops; install gcc and python3-dev, and then filterd again")
    shutil.copytree(ROOT / "filterd", tmp_path / "filterd", ignore=shutil.ignore_patterns("*.so"))
    compiled, plain = (
        json.loads(subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=folder))
        for folder in (ROOT, tmp_path)
    )
    assert (compiled[0], plain[0]) == (True, False)
    assert compiled[1] == plain[1] and any(passage for _, passage, _, _ in plain[1])
