"""A horizontal bar chart as SVG."""

import re
from collections.abc import Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element

_FONT_SIZE = 13
_BAR_HEIGHT = 30
_PLOT_WIDTH = 380
_LETTER_WIDTH = 0.6 * _FONT_SIZE  # pygal lays out a monospaced font at this width
# pygal centres a value on its bar's end. This starts it there, with a halo where it crosses the mark.
_VALUE_CSS = (
    "inline:#chart-bars .text-overlay text.value "
    "{ text-anchor: start; stroke: #fff; stroke-width: 4px; paint-order: stroke; }"
)


class Bar(NamedTuple):
    """One labelled value."""

    label: str
    value: float


def bar_chart(title: str, bars: Sequence[Bar], mark: float | None = None) -> str:
    """The bars from top to bottom, with whole labels, and a line at `mark`. It needs no script and no network."""
    import pygal  # only a chart should pay for this import
    from pygal.style import Style

    labels = [_printable(bar.label) for bar in bars]
    style = Style(
        background="#ffffff",  # so that it reads on dark pages too
        colors=["#9db2f5"],
        font_family="monospace",
        label_font_size=_FONT_SIZE,
        major_label_font_size=_FONT_SIZE,
        value_font_size=_FONT_SIZE,
    )
    chart = pygal.HorizontalBar(
        title=title,
        style=style,
        width=round(_LETTER_WIDTH * max(map(len, labels), default=0)) + _PLOT_WIDTH,
        height=_BAR_HEIGHT * len(bars) + 110,
        explicit_size=True,
        range=(0, 1.2 * max(1e-9, mark or 0, *(bar.value for bar in bars))),  # room for the value beside a bar
        truncate_label=-1,
        show_legend=False,
        print_values=True,
        print_values_position="top",
        formatter="{:.2f}".format,
        js=[],
        css=(..., _VALUE_CSS),
    )
    chart.uuid = "bars"  # a random one would change the file on every run
    chart.x_labels = labels[::-1]
    chart.y_labels = chart.y_labels_major = [0] if mark is None else [0, mark]
    chart.add("", [bar.value for bar in reversed(bars)])
    chart.add_xml_filter(_without_scripts)
    return str(chart.render(is_unicode=True))


def _without_scripts(svg: Element) -> Element:
    """pygal embeds its settings in a script, for tooltips that this chart does not have."""
    for definitions in svg.findall("defs"):
        for script in definitions.findall("script"):
            definitions.remove(script)
    return svg


def _printable(text: str) -> str:
    """XML cannot hold control characters."""
    return re.sub(r"[\x00-\x1f\ud800-\udfff]", " ", text)
