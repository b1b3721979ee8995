"""The manual's pages, cut into prose and fenced blocks."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]

_FENCE = re.compile(r"(?ms)^(?P<indent> *)```(?P<language>\w*)\n(?P<text>.*?)^(?P=indent)```$")


class Block(NamedTuple):
    language: str
    text: str
    line: int


@dataclass(frozen=True)
class Page:
    path: Path

    def __str__(self):
        return self.path.relative_to(ROOT).as_posix()

    @property
    def text(self):
        return self.path.read_text("utf-8")

    @property
    def prose(self):
        return _FENCE.sub("", self.text)

    @property
    def blocks(self):
        text = self.text
        return [
            Block(
                fence["language"],
                re.sub(f"(?m)^{fence['indent']}", "", fence["text"]),
                text.count("\n", 0, fence.start()) + 1,
            )
            for fence in _FENCE.finditer(text)
        ]

    @property
    def code_spans(self):
        return re.findall(r"`([^`]+)`", self.prose)

    @property
    def links(self):
        return re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]+`", "", self.prose))

    @property
    def anchors(self):
        """Its headings, as GitHub spells them in a link."""
        headings = re.findall(r"(?m)^#+ (.+)$", self.prose)
        return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


PAGES = [Page(path) for path in (ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md")))]
