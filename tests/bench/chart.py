"""Ratios to the best peer as an SVG bar chart. Bars grow from 1, on a logarithmic axis."""

import math
from dataclasses import dataclass
from html import escape

from ratios import Standing, geometric_mean

WIDTH, LEFT, RIGHT = 780, 150, 590  # the last two bound the bars
TOP, ROW, BAR = 76, 22, 14
TICKS = (0.125, 0.25, 0.35, 0.5, 0.7, 0.85, 1, 1.25, 1.5, 2, 3, 4, 8)
TIE = 0.03
INK, GREY, GRID, FASTER, SLOWER = "#1f2328", "#6e7781", "#d8dee4", "#0969da", "#d1570a"


@dataclass(frozen=True)
class Axis:
    low: float
    high: float

    def x(self, ratio: float) -> float:
        return LEFT + (RIGHT - LEFT) * math.log(ratio / self.low, self.high / self.low)


def text(x: float, y: float, words: str, anchor: str = "start", **style: str) -> str:
    rest = "".join(f' {name.replace("_", "-")}="{value}"' for name, value in style.items())
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"{rest}>{escape(words)}</text>'


def grid(axis: Axis, bottom: float) -> list[str]:
    shapes = []
    for tick in (tick for tick in TICKS if axis.low <= tick <= axis.high):
        x, colour = axis.x(tick), INK if tick == 1 else GRID
        shapes.append(f'<path d="M{x:.1f} {TOP - 6}V{bottom}" stroke="{colour}"/>')
        shapes.append(text(x, TOP - 11, f"{tick:g}", "middle", fill=GREY))
    return shapes


def bar(axis: Axis, y: float, name: str, ratio: float, peer: str, **style: str) -> list[str]:
    left, right = sorted((axis.x(1), axis.x(ratio)))
    colour = GREY if abs(ratio - 1) < TIE else FASTER if ratio > 1 else SLOWER
    baseline = y + BAR - 3
    return [
        text(LEFT - 10, baseline, name, "end", **style),
        f'<rect x="{left:.1f}" y="{y}" width="{right - left:.1f}" height="{BAR}" fill="{colour}"/>',
        text(RIGHT + 45, baseline, f"{ratio:.2f}", "end", **style),
        text(RIGHT + 60, baseline, peer, fill=GREY),
    ]


def svg(standings: list[Standing], subtitle: str) -> str:
    standings = sorted(standings, key=lambda found: -found.ratio)
    axis = Axis(min(standings[-1].ratio, 0.85) / 1.05, max(standings[0].ratio, 1.25) * 1.05)
    mean_y = TOP + ROW * len(standings) + ROW // 2
    height = mean_y + ROW + 10
    shapes = [
        f'<rect width="{WIDTH}" height="{height}" fill="#fff"/>',
        text(12, 22, "Speed of evtc, as a multiple of the best peer's", font_weight="bold"),
        text(12, 40, subtitle, fill=GREY),
        text(RIGHT + 60, TOP - 11, "best peer", fill=GREY),
        *grid(axis, mean_y + ROW),
    ]
    for i, found in enumerate(standings):
        shapes += bar(axis, TOP + ROW * i, found.result.workload, found.ratio, found.peer_name)
    mean = geometric_mean(standings)
    shapes += bar(axis, mean_y, "geometric mean", mean, "", font_weight="bold")
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        f'viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="13" fill="{INK}">'
    )
    return "\n".join([opening, *shapes, "</svg>\n"])
