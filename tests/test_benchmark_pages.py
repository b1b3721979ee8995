from xml.etree import ElementTree

from benchmarks import pages
from benchmarks.__main__ import BENCHMARKS
from benchmarks.common import Row


def test_every_benchmark_has_a_place_in_the_docs():
    assert {pages.page_of(name).name for name in BENCHMARKS} == {"benchmarks.md", "quantize.md"}


def test_a_section_rewrites_its_own_table_and_the_chart_shows_every_speed(tmp_path, monkeypatch):
    monkeypatch.setattr(pages, "DOCS", tmp_path)
    other = "<!-- b -->\n| Tokens/s, b | **2.00×** | |\n| Memory | **9.00×** | |\n<!-- end -->\n"
    page = tmp_path / "benchmarks.md"
    page.write_text(f"Text\n<!-- a -->\n<!-- end -->\n{other}", "utf-8")
    for result in ("**7.00×**", "**0.50×**"):
        pages.replace_table(pages.page_of("a"), "a", [Row("Tokens/s, a", result, "d")], "A machine.")
    table = "| Measure | Result | Detail |\n| --- | --- | --- |\n| Tokens/s, a | **0.50×** | d |\n\n*A machine.*\n"
    assert page.read_text("utf-8") == f"Text\n<!-- a -->\n{table}<!-- end -->\n{other}"
    pages.draw_chart()
    texts = {element.text for element in ElementTree.parse(tmp_path / "speed.svg").iter()}
    assert {"Tokens/s, a", "0.50", "Tokens/s, b", "2.00"} <= texts and "Memory" not in texts
