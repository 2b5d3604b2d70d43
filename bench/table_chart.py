"""Draw the measured rows as an SVG: a bar for each ratio, and a tick for its target."""

import itertools
from collections.abc import Iterator, Sequence
from xml.sax.saxutils import escape

from table_rows import Row

WIDTH, MARGIN, LINE = 720, 16, 18
BAR_LEFT, BAR_SPAN, BAR_HEIGHT = 250, 450, 12
MET, MISSED, INK = "#2b7bba", "#e08a1e", "#222"


def text(x: float, y: float, words: str, style: str = "") -> str:
    """Draw words, on the line whose top is `y`."""
    return f'<text x="{x:.0f}" y="{y + BAR_HEIGHT - 2:.0f}" {style}>{escape(words)}</text>'


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    """Draw a rectangle."""
    return f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{height}" fill="{colour}"/>'


def draw_group(rows: Sequence[Row], top: int) -> Iterator[str]:
    """Draw the rows of one measure, on a scale of their own that starts at 0."""
    scale = BAR_SPAN / max(max(row.ratio, row.target) for row in rows)
    title = rows[0].measure + (" (lower is better)" if rows[0].at_most else "")
    yield text(MARGIN, top, title, 'font-weight="bold"')
    for y, row in zip(itertools.count(top + LINE, LINE), rows):
        yield text(2 * MARGIN, y, row.model)
        yield box(BAR_LEFT, y, row.ratio * scale, BAR_HEIGHT, MET if row.score >= 1 else MISSED)
        yield box(BAR_LEFT + row.target * scale - 1, y - 2, 2, BAR_HEIGHT + 4, INK)
        yield text(BAR_LEFT - 8, y, f"{row.ratio:.2f}", 'text-anchor="end"')


def chart(title: str, rows: Sequence[Row]) -> str:
    """Return the whole picture. It has its own background, so it suits a dark page too."""
    legend = f"Weir on {title}. Ticks are targets: blue meets them, orange does not."
    shapes, top = [text(MARGIN, MARGIN, legend)], MARGIN + 2 * LINE
    for _, members in itertools.groupby((r for r in rows if r.pairs), lambda row: row.measure):
        group = list(members)
        shapes += draw_group(group, top)
        top += (len(group) + 1) * LINE + LINE // 2
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{top}" '
        f'viewBox="0 0 {WIDTH} {top}" font-family="sans-serif" font-size="12" fill="{INK}">'
    )
    return "\n".join([opening, box(0, 0, WIDTH, top, "#fff"), *shapes, "</svg>\n"])
