"""A horizontal bar chart as SVG."""

import re
from collections.abc import Sequence
from html import escape

_ROW, _BARS, _TOP = 26, 320, 44


def bar_chart(title: str, bars: Sequence[tuple[str, float]], mark: float | None = None) -> str:
    """One bar for each (label, value), and a dashed line at `mark`. It reads well on light and dark pages."""
    left = 24 + 7 * min(max((len(label) for label, _ in bars), default=0), 70)
    scale = _BARS / (max([mark or 0, *(value for _, value in bars)]) or 1)
    width, height = max(left + _BARS + 70, 24 + 8 * len(title)), _TOP + _ROW * len(bars) + 12
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif" '
        f'font-size="13" fill="#1b1c20" role="img"><title>{_text(title)}</title>',
        f'<rect width="{width}" height="{height}" rx="8" fill="#fff"/>',
        f'<text x="12" y="26" font-weight="bold">{_text(title)}</text>',
    ]
    for row, (label, value) in enumerate(bars):
        y = _TOP + _ROW * row
        parts += [
            f'<text x="{left - 8}" y="{y + 14}" text-anchor="end">{_text(label[-70:])}</text>',
            f'<rect x="{left}" y="{y}" width="{value * scale:.1f}" height="18" rx="2" fill="#5575e0"/>',
            f'<text x="{left + value * scale + 6:.1f}" y="{y + 14}">{value:.2f}</text>',
        ]
    if mark is not None:
        parts.append(
            f'<path d="M{left + mark * scale:.1f} {_TOP - 6}V{height - 10}" stroke="#1b1c20" stroke-dasharray="3"/>'
        )
    return "\n".join([*parts, "</svg>\n"])


def _text(text: str) -> str:
    return escape(re.sub(r"[\x00-\x1f\ud800-\udfff]", " ", text))
