"""A page that shows what a list does: its figures, the same prompts without and with it, and its entries."""

from collections.abc import Mapping, Sequence

import jinja2

from ..text.phrase_list import PhraseList
from .corpus import Document

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Slop before and after</title>
<style>
  :root { color-scheme: light dark; font: 16px/1.5 system-ui, sans-serif }
  body { max-width: 75rem; margin: 2rem auto; padding: 0 1rem }
  th, td { padding: .2rem 1.5rem .2rem 0; text-align: right }
  th:first-child { text-align: left; font-weight: normal }
  .pair { display: grid; grid-template-columns: repeat(auto-fit, minmax(20rem, 1fr)); gap: 0 2rem }
  .pair p { white-space: pre-wrap; overflow-wrap: anywhere; font-family: Georgia, serif; margin-top: 0 }
  h3 { border-top: 1px solid #8886; padding-top: 1rem }
  ul { columns: 14rem; padding: 0; list-style: none }
</style>
<h1>Slop before and after</h1>
<p>{{ pairs | length }} prompts that the list was not made from, each with the same seed both times.
<table>
  <tr><th></th><th>Before</th><th>After</th></tr>
  {% for name, (before, after) in figures.items() %}
  <tr><th>{{ name }}</th><td>{{ "%.1f" % before }}</td><td>{{ "%.1f" % after }}</td></tr>
  {% endfor %}
</table>
<h2>Stories</h2>
<p>What the list holds is <mark>marked</mark>. Its weights make a phrase rare, and not impossible.
{% for prompt, stories in pairs %}
<h3>{{ prompt }}</h3>
<div class="pair">
  {% for story in stories %}
  <div><h4>{{ loop.cycle("Before", "After") }}</h4><p>
    {%- for plain, listed in story %}{{ plain }}{% if listed %}<mark>{{ listed }}</mark>{% endif %}{% endfor -%}
  </p></div>
  {% endfor %}
</div>
{% endfor %}
<h2>The list: {{ phrases | length }} entries, with their weights</h2>
<ul>{% for phrase, weight in phrases.items() %}<li>{{ phrase }} <small>{{ weight }}</small>{% endfor %}</ul>
"""


def report_page(
    before: Sequence[Document],
    after: Sequence[Document],
    phrases: PhraseList,
    figures: Mapping[str, tuple[float, float]],
) -> str:
    """One HTML file that needs nothing else. Each of `figures` is its value before and after."""
    rewritten = {story.prompt: story for story in after}
    pairs = [
        (story.prompt, [_marked(story.text, phrases), _marked(rewritten[story.prompt].text, phrases)])
        for story in before
        if story.prompt in rewritten
    ]
    page = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True).from_string(_PAGE)
    return page.render(pairs=pairs, phrases=phrases, figures=figures)


def _marked(text: str, phrases: PhraseList) -> list[tuple[str, str]]:
    """The text as stretches, each of them plain text and then a listed phrase."""
    matches = [match for matcher in phrases.matchers(phrases.match) for match in matcher.find_all(text)]
    stretches, read = [], 0
    for start, end in sorted((match.start, match.end) for match in matches):
        if end > read:
            stretches.append((text[read:start], text[max(read, start) : end]))
            read = end
    return [*stretches, (text[read:], "")]
