"""The README and the pages of docs/: their Python runs, and their links lead somewhere.

A page's ```python blocks are one script. A block that is fenced as ```py is only a sketch.
"""

import os
import re
import subprocess
import sys
from urllib.parse import unquote, urlsplit

import pytest

from tests.environments import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCED = re.compile(
    r"^(?P<indent> *)(?P<fence>`{3,})(?P<language>\w*).*\n(?P<code>(?:.*\n)*?) *(?P=fence) *$",
    re.MULTILINE,
)
LINK = re.compile(r"\]\(([^)\s]+)[^)]*\)|^\[[^\]]+\]: +(\S+)|\b(?:src|href)=\"([^\"]+)\"", re.M)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def extract_script(text):
    """The Python of a page. Each line keeps its number, so a traceback points into the page."""
    lines = []
    for block in FENCED.finditer(text):
        if block["language"] == "python":
            lines += [""] * (text.count("\n", 0, block.start("code")) - len(lines))
            lines += [line.removeprefix(block["indent"]) for line in block["code"].splitlines()]
    return "\n".join(lines)


def extract_anchors(page):
    """Of its headings, as GitHub makes them."""
    headings = re.findall(r"^#+ +(.*)", FENCED.sub("", page.read_text("utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title.strip().lower()).replace(" ", "-") for title in headings}


def find_broken_links(page):
    prose = re.sub(r"`[^`]*`", "", FENCED.sub("", page.read_text("utf-8")))
    for link in map("".join, LINK.findall(prose)):
        url = urlsplit(link)
        if url.scheme or url.netloc:
            continue
        target = page.parent / unquote(url.path) if url.path else page
        has_anchor = url.fragment and target.suffix == ".md"
        if not target.exists() or (
            has_anchor and unquote(url.fragment) not in extract_anchors(target)
        ):
            yield link


@each_page
def test_python_blocks_run(page, tmp_path):
    """In a process of its own, since a page may register environments and start workers."""
    script, directory = tmp_path / "page.py", tmp_path / "empty"
    script.write_text(extract_script(page.read_text("utf-8")), "utf-8")
    directory.mkdir()
    variables = os.environ | {"PYTHONPATH": str(ROOT), "MPLBACKEND": "agg", "PYTHONUTF8": "1"}
    done = subprocess.run(
        [sys.executable, script],
        cwd=directory,
        env=variables,
        capture_output=True,
        encoding="utf-8",
    )
    assert done.returncode == 0, done.stderr.replace(str(script), str(page))


@each_page
def test_links_resolve(page):
    assert list(find_broken_links(page)) == []


def test_only_python_blocks_are_run():
    text = "a\n```python\nx = 1\n```\n```py\nno\n```\n- b\n  ```python\n  if x:\n      y\n  ```"
    lines = enumerate(extract_script(text).splitlines(), 1)
    assert {i: line for i, line in lines if line} == {3: "x = 1", 10: "if x:", 11: "    y"}


def test_broken_links_are_found(tmp_path):
    page = tmp_path / "a.md"
    page.write_text(
        "## The `top`\n[1](a.md#the-top) [2](#end) ![3](b.png) [4](https://example.org/c) "
        '`f[5](d)` [`6`](e.md) <img src="f.png">\n'
    )
    assert list(find_broken_links(page)) == ["#end", "b.png", "e.md", "f.png"]
