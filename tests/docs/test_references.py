"""What the pages refer to exists: files, headings, flags, make targets and modules."""

import argparse
import re
from functools import cache
from importlib.util import find_spec
from unittest.mock import patch

import pytest

from exl_antislop import __version__
from exl_antislop.cli import main
from exl_antislop.generation.request.settings import Settings
from tests.docs.pages import PAGES, ROOT, Page

OTHER_PROGRAMS = re.compile(r"\b(pip|pytest|python3?|curl|git|apt|make|nginx|llama-server) ")

every_page = pytest.mark.parametrize("page", PAGES, ids=str)


@cache
def our_flags():
    """The flags of every command."""
    stop_at_parsing = patch.object(argparse.ArgumentParser, "parse_args", autospec=True, side_effect=SystemExit)
    with stop_at_parsing as parse, pytest.raises(SystemExit):
        main([])
    flags, parsers = set(), [parse.call_args.args[0]]
    for parser in parsers:
        for action in parser._actions:
            flags.update(action.option_strings)
            if action.nargs == argparse.PARSER:
                parsers += action.choices.values()
    return flags


def code_in(page):
    return page.code_spans + [line for block in page.blocks for line in block.text.replace("\\\n", "").splitlines()]


def local_links(page):
    for link in page.links:
        if "://" not in link:
            file, _, anchor = link.partition("#")
            yield link, (page.path.parent / file).resolve() if file else page.path, anchor


@every_page
def test_links_lead_to_files_and_headings(page):
    broken = []
    for link, target, anchor in local_links(page):
        if not target.exists():
            broken.append(f"{link}: there is no such file")
        elif anchor and anchor not in Page(target).anchors:
            broken.append(f"{link}: its headings are {', '.join(Page(target).anchors)}")
    assert not broken, f"Correct these links in {page}:\n" + "\n".join(broken)


def test_the_readme_links_to_every_page():
    readme, *others = PAGES
    linked = {target for _, target, _ in local_links(readme)}
    missing = [str(page) for page in others if page.path not in linked]
    assert not missing, f"Link to {missing} from README.md"


@every_page
def test_flags_exist(page):
    ours = [code for code in code_in(page) if not OTHER_PROGRAMS.search(code)]
    unknown = {flag for code in ours for flag in re.findall(r"(?<![\w-])--[a-z][\w-]*", code)} - our_flags()
    assert not unknown, (
        f"{page} names {sorted(unknown)}, which no command has. "
        "If it is another program's, write it after that program's name, and list that in OTHER_PROGRAMS."
    )


@every_page
def test_make_targets_and_modules_exist(page):
    code = "\n".join(code_in(page))
    targets = re.findall(r"(?m)^([\w-]+):", (ROOT / "Makefile").read_text("utf-8"))
    missing = [name for name in re.findall(r"(?m)^make ([a-z-]+)", code) if name not in targets]
    missing += [name for name in re.findall(r"python3? -m ([\w.]*\w)", code) if not find_spec(name)]
    assert not missing, f"{page} runs {missing}, which is no make target or module"


def test_every_setting_is_described():
    pages = (Page(ROOT / "docs" / name) for name in ("settings.md", "reasoning-and-tools.md"))
    named = {name for page in pages for code in page.code_spans for name in re.findall(r"\w+", code)}
    missing = Settings.model_fields.keys() - named
    assert not missing, f"Describe {sorted(missing)} in docs/settings.md"


def test_the_changelog_has_this_version():
    assert f"\n## {__version__}\n" in (ROOT / "CHANGELOG.md").read_text("utf-8")
