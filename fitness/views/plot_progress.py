"""Plots along a run: the incumbent, both scores, and visible against held-out."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from fitness.core.errors import ConfigError
from fitness.core.held_out import rates_by_trial
from fitness.core.state import RunState
from fitness.core.trial import Status
from fitness.core.values import require_count
from fitness.views import canvas, outcome, wording
from fitness.views.curves import COLOURS, Dot, Progress, dot_colour, progress

_LABEL_POINTS = 8


def progress_plot(state: RunState, labels: int = 6) -> Figure:
    """Every trial, the incumbent with its noise, the epochs, and the `labels` largest keeps."""
    most = require_count("labels", labels, at_least=0)
    figure = canvas.new_figure((9, 4.8))
    axes, curve = figure.subplots(), progress(state)
    _draw_progress(axes, curve)
    canvas.dress(axes, "trial", _axis_name(curve), whole_x=True)
    canvas.title(axes, f"{wording.standing_label(state).text}: {outcome.headline(state)}")
    canvas.legend(figure)
    _label_keeps(figure, axes, state, curve, most)
    return figure


def scores_plot(state: RunState) -> Figure:
    """The target score above the score of the instrument that measured it."""
    figure = canvas.new_figure((9, 5.6))
    top, bottom = figure.subplots(2, sharex=True, height_ratios=(3, 2))
    curve = progress(state)
    _draw_progress(top, curve)
    positions = [level.position for level in curve.levels]
    scores = [level.step.instrument for level in curve.levels]
    series: list[tuple[str, list[Any], str]] = [("instrument", [s.value for s in scores], "-")]
    validated = any(score.evidence is not None for score in scores)
    if validated:
        series.append(("evidence", [score.evidence for score in scores], "--"))
        series.append(("reliability", [score.reliability for score in scores], ":"))
    for label, values, dashes in series:
        style: dict[str, Any] = {"color": canvas.SERIES[1], "lw": 2 if dashes == "-" else 1.2}
        bottom.step(positions, values, where="post", linestyle=dashes, label=label, **style)
    if state.rules.threshold is not None:
        bottom.axhspan(-5, state.rules.threshold, color=COLOURS["failed"], alpha=0.06, lw=0)
        note = f"target trials wait until the evidence reaches {state.rules.threshold:g}"
        bottom.text(0.99, 0.05, note, transform=bottom.transAxes, ha="right", fontsize=8)
    _draw_epochs(bottom, curve)
    bottom.set_ylim(-5, 105)
    canvas.dress(top, y=_axis_name(curve))
    name = "instrument" if validated else "instrument (unvalidated)"
    canvas.dress(bottom, "trial", name, whole_x=True)
    canvas.title(top, "The target, and how far its score can be trusted")
    canvas.legend(figure)
    return figure


def held_out_plot(state: RunState) -> Figure:
    """Visible against held-out results by trial. The shaded gap is gain that did not carry over."""
    rates = rates_by_trial(state)
    if not rates:
        raise ConfigError(f"{state.name!r} has no held-out results. Give its goal a HeldOut(...).")
    panels = {
        "pass rate (%)": [
            (r.trial, 100 * r.visible_rate, 100 * r.held_out_rate)
            for r in rates
            if state.held_out_checks and r.visible_rate is not None and r.held_out_rate is not None
        ],
        "score": [
            (r.trial, r.visible_score, r.held_out_score)
            for r in rates
            if r.visible_score is not None and r.held_out_score is not None
        ],
    }
    drawn = {name: rows for name, rows in panels.items() if rows}
    figure = canvas.new_figure((9, 1.5 + 2.8 * len(drawn)))
    grid = figure.subplots(len(drawn), squeeze=False, sharex=True)[:, 0]
    for axes, (name, rows) in zip(grid, drawn.items(), strict=True):
        numbers, visible, unseen = zip(*rows, strict=True)
        axes.plot(numbers, visible, "o-", color=canvas.SERIES[0], label="visible")
        axes.plot(numbers, unseen, "s--", color=canvas.SERIES[1], label="held out")
        axes.fill_between(numbers, visible, unseen, color=COLOURS["failed"], alpha=0.1, label="gap")
        canvas.dress(axes, "trial" if axes is grid[-1] else "", name, whole_x=True)
    canvas.title(grid[0], f"{wording.standing_label(state).text}: visible against held-out")
    canvas.legend(figure)
    return figure


def _axis_name(curve: Progress) -> str:
    return f"{curve.name} ({'higher' if curve.rising else 'lower'} is better)"


def _draw_progress(axes: Axes, curve: Progress) -> None:
    low, high = curve.value_range()
    for stretch in curve.stretches:
        positions, values, noises, _ = zip(*stretch, strict=True)
        axes.step(positions, values, where="post", color=COLOURS["best"], lw=2, label="best so far")
        if any(noises):
            under = [level.value - level.noise for level in stretch]
            over = [level.value + level.noise for level in stretch]
            band: dict[str, Any] = {"color": COLOURS["best"], "alpha": 0.13, "lw": 0}
            axes.fill_between(positions, under, over, step="post", label="noise (±1 sd)", **band)
    axes.plot(0, curve.levels[0].value, "D", color=COLOURS["best"], ms=5, label="baseline")
    for status in (Status.KEPT, Status.INCONCLUSIVE, Status.REVERTED):
        dots = [dot for dot in curve.dots if dot.trial.status is status]
        _draw_dots(axes, [dot for dot in dots if low <= dot.value <= high], status)
    for marker, edge, side in (("v", 0.012, -1), ("^", 0.988, 1)):
        limit = low if side < 0 else high
        beyond = [dot.position for dot in curve.dots if side * (dot.value - limit) > 0]
        _draw_rug(axes, beyond, edge, marker, COLOURS["other"], "off the scale")
    _draw_rug(axes, curve.failures, 0.012, "x", COLOURS["failed"], "failed or rejected")
    _draw_epochs(axes, curve)
    axes.set_ylim(low, high)
    axes.ticklabel_format(axis="y", useOffset=False)


def _draw_dots(axes: Axes, dots: Sequence[Dot], status: Status) -> None:
    if dots:
        positions, values, trials = zip(*dots, strict=True)
        look: dict[str, Any] = {"s": 16, "alpha": 0.6, "linewidths": 0}
        if status is Status.KEPT:
            look = {"s": 46, "edgecolors": "white", "zorder": 4}
        axes.scatter(positions, values, color=dot_colour(trials[0]), label=status.value, **look)


def _draw_rug(
    axes: Axes, positions: Sequence[int], height: float, marker: str, colour: str, label: str
) -> None:
    if positions:
        look: dict[str, Any] = {"color": colour, "ms": 4.5, "alpha": 0.7, "label": label}
        heights = [height] * len(positions)
        axes.plot(positions, heights, marker, transform=axes.get_xaxis_transform(), **look)


def _draw_epochs(axes: Axes, curve: Progress) -> None:
    for stretch in curve.stretches[1:]:
        axes.axvline(stretch[0].position, color=COLOURS["epoch"], ls="--", lw=1, label="new epoch")


def _label_keeps(figure: Figure, axes: Axes, state: RunState, curve: Progress, most: int) -> None:
    """Label the largest keeps, each in the nearest place that covers no label and no keep."""
    figure.draw_without_rendering()
    inside = axes.get_window_extent()
    spots = axes.transData.transform([(level.position, level.value) for level in curve.levels])
    taken = [Bbox.from_bounds(x - 4, y - 4, 8, 8) for x, y in spots[:: len(spots) // 300 + 1]]
    away = -1 if curve.rising else 1
    for position, value, trial in sorted(curve.keeps, key=lambda d: -(d.trial.delta or 0))[:most]:
        gain = wording.signed(trial.delta) + wording.gain_unit(state.fitness)
        label = axes.annotate(
            f"{gain}  {canvas.literal(trial.action, 46)}",
            (position, value),
            xytext=(0, 0),
            textcoords="offset points",
            fontsize=_LABEL_POINTS,
            va="center",
            bbox={"boxstyle": "round,pad=0.25", "fc": "white", "ec": "#cfd4da", "alpha": 0.92},
            arrowprops={"arrowstyle": "-", "color": COLOURS["kept"], "lw": 0.7, "relpos": (0, 0.5)},
            in_layout=False,
            zorder=5,
        )
        size = label.get_window_extent()
        x, y = axes.transData.transform((position, value))
        scale = figure.dpi / 72
        width, height = size.width / scale, 2 * _LABEL_POINTS
        places = (
            (left, away * row * height)
            for row in (1, -1, 2, -2, 3, 4, 5, 6, 7, 8)
            for left in (12, -12 - width)
        )
        for left, up in places:
            corner = (x + (left - 3) * scale, y + (up - height / 2) * scale)
            box = Bbox.from_bounds(*corner, (width + 6) * scale, (height - 1) * scale)
            fits = inside.contains(*box.min) and inside.contains(*box.max)
            if fits and not box.count_overlaps(taken):
                label.set_position((left, up))
                if left < 0 and label.arrowprops:
                    label.arrowprops["relpos"] = (1, 0.5)
                taken.append(box)
                break
        else:
            label.remove()
