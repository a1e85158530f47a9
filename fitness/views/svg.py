"""The progress chart as SVG. Every run draws one, and importing Matplotlib takes a second."""

import math
from collections.abc import Iterator, Sequence
from html import escape

from fitness.core.state import RunState
from fitness.core.values import one_line, signed
from fitness.views import wording
from fitness.views.curves import COLOURS, DOT_COLOURS, Level, Progress, progress
from fitness.views.document import Picture

_WIDTH, _LEFT, _RIGHT, _TOP, _BOTTOM = 860, 64, 16, 30, 36
_GREY = COLOURS["other"]
_MOST_KEEPS = 200


def progress_picture(state: RunState, height: int = 280) -> Picture:
    curve = progress(state)
    if not curve.length or not curve.stretches:
        return Picture("", "")
    low, high = curve.value_range()
    if not 0 < high - low < math.inf:
        return Picture("", "")
    chart = _Chart(curve, low, high, height)
    layers = (chart.axes, chart.trials, chart.incumbent, chart.keeps, chart.confirmation)
    shapes = "".join(shape for layer in layers for shape in layer())
    size = f'width="{_WIDTH}" height="{height}" viewBox="0 0 {_WIDTH} {height}"'
    font = f'font-family="system-ui,sans-serif" font-size="12" fill="{_GREY}"'
    svg = f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>{shapes}</svg>'
    return Picture(svg, f"{curve.name} by trial")


class _Chart:
    """Shapes that fall on the same pixel are drawn once, which bounds the size of the drawing."""

    def __init__(self, curve: Progress, low: float, high: float, height: int) -> None:
        self._curve, self._low, self._high = curve, low, high
        self._floor = height - _BOTTOM

    def axes(self) -> Iterator[str]:
        for value in _ticks(self._low, self._high, 6):
            y = self._y(value)
            yield f'<path d="M{_LEFT} {y}H{_WIDTH - _RIGHT}" stroke="{_GREY}" opacity=".25"/>'
            yield f'<text x="{_LEFT - 8}" y="{y + 4}" text-anchor="end">{value:z.6g}</text>'
        for position in _ticks(0, self._curve.length, min(8, self._curve.length)):
            where = f'x="{self._x(position)}" y="{self._floor + 28}"'
            yield f'<text {where} text-anchor="middle">{position:,.0f}</text>'
        name = wording.axis_name(f"{self._curve.name} by trial", self._curve.rising)
        yield f'<text y="14">{escape(name)}</text>'
        legend = "".join(f'<tspan dx="10" fill="{c}">{label}</tspan>' for c, label in self._key())
        yield f'<text x="{_WIDTH - _RIGHT}" y="14" text-anchor="end">{legend}</text>'

    def trials(self) -> Iterator[str]:
        spots: dict[str, set[tuple[int, int]]] = {}
        grain = 1 if len(self._curve.dots) < 1000 else 4
        beyond = set()
        for dot in self._curve.dots:
            x, y = self._x(dot.position) // grain * grain, self._y(dot.value)
            if self._low <= dot.value <= self._high:
                spots.setdefault(DOT_COLOURS[dot.kind], set()).add((x, y // grain * grain))
            else:
                beyond.add((x, y, 5 if dot.value < self._low else -5))
        for colour, places in spots.items():
            path = "".join(f"M{x} {y}h0" for x, y in sorted(places))
            stroke = f'stroke="{colour}" stroke-width="6" stroke-linecap="round"'
            yield f'<path d="{path}" {stroke} opacity=".55"/>'
        arrows = "".join(f"M{x} {y}l-3 {-tip}h6z" for x, y, tip in sorted(beyond))
        yield f'<path d="{arrows}" opacity=".55"/>'
        columns = sorted({self._x(position) for position in self._curve.failures})
        marks = "".join(f"M{x - 3} {self._floor + 5}l6 6m0 -6l-6 6" for x in columns)
        yield f'<path d="{marks}" stroke="{COLOURS["failed"]}" stroke-width="1.3"/>'

    def incumbent(self) -> Iterator[str]:
        colour = COLOURS["best"]
        for index, stretch in enumerate(self._curve.stretches):
            if any(level.noise for level in stretch):
                outline = [*self._stairs(stretch, 1), *reversed(self._stairs(stretch, -1))]
                yield f'<polygon points="{" ".join(outline)}" fill="{colour}" opacity=".13"/>'
            line = " ".join(self._stairs(stretch, 0))
            yield f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>'
            if index:
                rule = f"M{self._x(stretch[0].position)} {_TOP}V{self._floor}"
                yield f'<path d="{rule}" stroke="{COLOURS["epoch"]}" stroke-dasharray="4 4"/>'

    def keeps(self) -> Iterator[str]:
        largest = sorted(self._curve.keeps, key=lambda dot: -(dot.trial.delta or 0))
        for position, value, trial in largest[:_MOST_KEEPS]:
            tip = f"Trial {trial.number}, {signed(trial.delta)}: {one_line(trial.action)}"
            where = f'cx="{self._x(position)}" cy="{self._y(value)}" r="4.5"'
            yield f'<circle {where} fill="{COLOURS["kept"]}"><title>{escape(tip)}</title></circle>'

    def confirmation(self) -> Iterator[str]:
        if confirmed := self._curve.confirmed:
            x, (y, low, high) = _WIDTH - _RIGHT + 6, map(self._y, confirmed)
            shape = f"M{x} {low}V{high}M{x - 3} {y - 3}h6v6h-6z"
            colour = COLOURS["confirmed"]
            yield f'<path d="{shape}" stroke="{colour}" fill="{colour}" stroke-width="2"/>'

    def _key(self) -> list[tuple[str, str]]:
        curve = self._curve
        kinds = {dot.kind for dot in curve.dots}
        noisy = any(level.noise for level in curve.levels)
        entries = [
            (COLOURS["best"], "━ best ± noise" if noisy else "━ best", True),
            *((colour, f"● {kind}", kind in kinds) for kind, colour in DOT_COLOURS.items()),
            (COLOURS["failed"], "× no score", bool(curve.failures)),
            (COLOURS["confirmed"], "■ confirmed", bool(curve.confirmed)),
            (COLOURS["epoch"], "┆ epoch", len(curve.stretches) > 1),
        ]
        return [(colour, label) for colour, label, present in entries if present]

    def _stairs(self, stretch: Sequence[Level], deviations: int) -> list[str]:
        heights = {self._x(s.position): self._y(s.value + deviations * s.noise) for s in stretch}
        last = self._y(stretch[0].value + deviations * stretch[0].noise)
        corners = [f"{self._x(stretch[0].position)},{last}"]
        for x, y in heights.items():
            if y != last:
                corners += [f"{x},{last}", f"{x},{y}"]
                last = y
        return [*corners, f"{max(heights)},{last}"]

    def _x(self, position: float) -> int:
        return round(_LEFT + 6 + position / self._curve.length * (_WIDTH - _LEFT - _RIGHT - 12))

    def _y(self, value: float) -> int:
        share = (min(max(value, self._low), self._high) - self._low) / (self._high - self._low)
        return round(self._floor - share * (self._floor - _TOP))


def _ticks(low: float, high: float, wanted: int) -> list[float]:
    """About `wanted` round values from `low` to `high`."""
    rough = (high - low) / wanted
    unit = 10.0 ** math.floor(math.log10(rough))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough * 0.999)
    return [index * step for index in range(math.ceil(low / step), math.floor(high / step) + 1)]
