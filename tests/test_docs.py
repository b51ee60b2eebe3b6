import re

import pytest

from scripts import write_commands
from tests.harness import ROOT

MANUAL = sorted((ROOT / "docs").glob("*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), ROOT / "starter" / "README.md", *MANUAL]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_command_reference_is_current():
    assert write_commands.PAGE.read_text() == write_commands.page()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), (path, anchor)


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"docs/(\S+\.md)", (ROOT / "README.md").read_text()))
    assert listed == {page.name for page in MANUAL}


def test_the_pages_that_code_and_installed_files_name_exist():
    folders = "etc", "plugins", "systemd"
    files = [file for name in folders for file in (ROOT / name).rglob("*") if file.is_file()]
    for file in ROOT / "Makefile", *files, *(ROOT / "filterd").rglob("*.py"):
        for page in re.findall(rb"docs/[\w-]+\.md", file.read_bytes()):
            assert (ROOT / page.decode()).exists(), file


def test_both_readmes_give_the_same_figures():
    english, chinese = (
        re.findall(r"(?<=\| )[\d,.]+(?= \|)", (ROOT / name).read_text())
        for name in ("README.md", "README.zh.md")
    )
    assert english
    assert english == chinese
