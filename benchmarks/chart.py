"""Draws horizontal bars as SVG. The picture has a white background, so that it is legible on dark pages too."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape

_WIDTH, _MARGIN, _BARS_AT, _LONGEST_BAR, _LINE = 780, 20, 260, 430, 26


@dataclass(frozen=True)
class Bar:
    label: str
    value: float
    ours: bool


def draw(panels: Mapping[str, Sequence[Bar]]) -> str:
    """Each panel has a title, and a linear scale of its own that starts at zero."""
    shapes, y = [], _MARGIN // 2
    for title, bars in panels.items():
        y += _LINE
        shapes.append(f'<text x="{_MARGIN}" y="{y}" font-weight="600">{escape(title)}</text>')
        scale = _LONGEST_BAR / max(bar.value for bar in bars)
        for bar in sorted(bars, key=lambda bar: -bar.value):
            y += _LINE
            length, colour = max(round(bar.value * scale), 1), "#1f6f8b" if bar.ours else "#aab2ba"
            shapes += [
                f'<text x="{_BARS_AT - 10}" y="{y}" text-anchor="end">{escape(bar.label)}</text>',
                f'<rect x="{_BARS_AT}" y="{y - 14}" width="{length}" height="18" rx="2" fill="{colour}"/>',
                f'<text x="{_BARS_AT + length + 8}" y="{y}">{bar.value:,.0f}</text>',
            ]
        y += _LINE // 2
    height = y + _MARGIN // 2
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" viewBox="0 0 {_WIDTH} {height}" '
        'role="img" font-family="sans-serif" font-size="14" fill="#1f2328">'
    )
    background = '<rect width="100%" height="100%" rx="6" fill="#fff"/>'
    return "\n".join([opening, "<title>kafkabus and its contenders</title>", background, *shapes, "</svg>\n"])
