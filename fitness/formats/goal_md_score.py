"""A GOAL.md's score: its name, direction, range, components and target."""

import math
import re
from collections.abc import Sequence

from fitness.core.values import one_line
from fitness.formats.outline import Block, bare, prose, under
from fitness.formats.plan import Plan
from fitness.formats.project import Project
from fitness.formats.vocabulary import Direction, direction_of_name, fold

NUMBER = r"(?<![\w.,])\d{1,12}(?:,\d{3})*(?:\.\d{1,9})?"
SCORE_HEADINGS = r"fitness|metric|scor(?:e|ing)|objective|component|weight"
_TOTALS = ("score", "total", "total_score", "overall", "composite", "fitness")
_LOWER = r"(?:lower|smaller|less|fewer)(?: \w+){0,2} (?:is|are|=) better|\bminimi[sz]e\b|\blowest\b"
_HIGHER = r"(?:higher|larger|more)(?: \w+){0,2} (?:is|are|=) better|\bmaximi[sz]e\b|\bhighest\b"
_REACHES = r"(?:>=|≥|>|<=|≤|<|==?|reaches|hits|is at least|at least|exceeds|drops to|falls to|of)"


def as_number(text: str) -> float:
    return float(text.replace(",", ""))


def direction_in_prose(texts: Sequence[str]) -> Direction | None:
    """The first statement of which way is better. `Lower is better` outranks `minimize`."""
    for loosely in (False, True):
        for text in texts:
            lower, higher = (
                re.search(pattern if loosely else pattern.split(r"|\b")[0], text, re.IGNORECASE)
                for pattern in (_LOWER, _HIGHER)
            )
            if lower or higher:
                first = lower and (not higher or lower.start() < higher.start())
                return "minimize" if first else "maximize"
    return None


def components(blocks: Sequence[Block]) -> dict[str, float | None]:
    """The parts of the score by name, each with its maximum where one is given."""
    found: dict[str, float | None] = {}
    for table in (block for block in under(blocks, SCORE_HEADINGS) if block.kind == "table"):
        name = table.column(r"component|metric|dimension|categor")
        most = table.column(r"\bmax|points|\bpts|range")
        for row in table.rows[1:] if name is not None else ():
            numbers = re.findall(NUMBER, bare(row[most])) if most is not None else []
            label = one_line(bare(row[name or 0]), 60)
            if label and fold(label) != "total" and label[0] != "[":
                found[label] = max(map(as_number, numbers), default=None)
    return found


def read_score(
    blocks: Sequence[Block], conditions: Sequence[str], project: Project, plan: Plan
) -> float:
    """Set the metrics and the target. Returns the points that one unit of its score is worth."""
    section = under(blocks, SCORE_HEADINGS)
    formulas = [b.text for b in section if b.kind == "code" and b.language in ("", "text")]
    defined = [n for text in formulas for n in re.findall(r"(?m)^ *([A-Za-z_]\w*) *= ", text)]
    documented = _documented_keys(section)
    name = _printed_name([*defined[-1:], *_TOTALS], documented, project, plan)
    target, stated_most, falls = _target([*conditions, *prose(section)], [name, *defined[-1:]])
    direction = direction_in_prose(prose(section)) or falls or direction_of_name(name)
    parts = components(blocks)
    if parts:
        plan.comments["metrics"] = f"Its components: {', '.join(parts)}."
    if direction == "minimize":
        worst, best = _baseline(blocks), 0.0
    else:
        worst, best = 0.0, stated_most or _maximum(blocks, parts, target)
    if not direction and not best:
        plan.remarks.append(f"It does not say which way {name} is better. Higher is assumed.")
    if worst is None or best is None or worst == best or max(worst, best) < (target or 0):
        plan.metrics[name] = {"direction": direction or "maximize"}
        _target_without_range(target, direction, plan)
        return 1.0
    plan.metrics = _weighted(parts, documented, best) or {name: {"worst": worst, "best": best}}
    if len(plan.metrics) > 1:
        plan.comments["metrics"] = "Each weighs as much as its maximum, so they add up as before."
    if target is not None:
        plan.target = math.floor(round(1e4 * (target - worst) / (best - worst), 6)) / 100
        if plan.target != target:
            plan.comments["target"] = f"In points out of 100. This is {name} = {target:g}."
    return 100 / abs(best - worst)


def _documented_keys(section: Sequence[Block]) -> list[str]:
    """The top-level keys of numbers in an example of the command's JSON output."""
    for block in section:
        if example := re.search(r'\{\s*"[^\n]*\}|(?s:^\{\s*".*\})', block.text):
            flat = re.sub(r"\{[^{}]*\}", "{}", example[0][1:-1])
            return re.findall(r'"([^"\n]{1,60})" *: *(?:[-\d<]|N\b|NN)', flat)
    return []


def _printed_name(
    likely: Sequence[str], documented: Sequence[str], project: Project, plan: Plan
) -> str:
    """The name under which the command prints the total, from the example or from its source."""
    if name := next((name for name in likely if name in documented), None):
        return name
    source = "\n".join(map(project.text, project.scripts_in(plan.command)))
    names = "|".join(likely)
    as_json = rf"""["']({names})\\?["'] *:"""
    as_text = rf"""(?:["'{{,]|METRIC|^) {{0,40}}({names}) *(?::|=[$%{{"'])"""
    for pattern in (as_json, as_text):
        printed = [key.lower() for key in re.findall(pattern, source, re.IGNORECASE | re.MULTILINE)]
        if likely[0] != "score" and likely[0].lower() in printed:
            return likely[0]
        # A `score` that comes after `total` belongs to a component.
        if printed:
            return str(next((key for key in printed if key in ("score", "total")), printed[0]))
    name = likely[0] if likely[0] in _TOTALS else "score"
    plan.remarks.append(
        f"The command was not run. If it prints its result under another name than {name}, "
        f"rename [metrics.{name}]."
    )
    return name


def _target(
    texts: Sequence[str], names: Sequence[str]
) -> tuple[float | None, float | None, Direction | None]:
    """The target, the maximum that it is stated out of, and whether it is one to get under."""
    subject = "|".join(map(re.escape, [*names, "score", "total", "fitness"]))
    amount = rf"({NUMBER})(?: ?/ ?({NUMBER})|(%))?"
    patterns = (
        rf"(?<![\w-])(?:{subject}) ?(?P<how>{_REACHES}) ?{amount}",
        rf"\b(?:target|goal)(?: score)?(?P<how>: ?{_REACHES}?| is| of) ?{amount}",
        rf"^\w+ (?P<how>reaches) {amount}",
        rf"^all(?P<how>) ({NUMBER}) (?:criteria|checks)()() pass",
    )
    for pattern in patterns:
        for text in texts:
            if found := re.search(pattern, bare(text), re.IGNORECASE):
                if re.search(r"(?i)starting|baseline|current|ending", bare(text)[: found.start()]):
                    continue
                most = as_number(found[3]) if found[3] else 100.0 if found[4] else None
                falls = re.search("<|≤|drops|falls", found["how"]) or not as_number(found[2])
                most = as_number(found[2]) if not found["how"] else most
                return as_number(found[2]), most, "minimize" if falls else None
    return None, None, None


def _maximum(
    blocks: Sequence[Block], parts: dict[str, float | None], target: float | None
) -> float | None:
    headings = [block.headings[-1] for block in blocks if block.kind == "heading"]
    texts = [*headings, *prose(under(blocks, SCORE_HEADINGS))]
    ranges = (rf"\(0 ?[-–] ?({NUMBER})\)", rf"\bout of ({NUMBER})")
    stated = [m[1] for p in ranges for text in texts if (m := re.search(p, text))]
    shares = [m[1] for text in headings if (m := re.search(rf"target: \d+ ?/ ?({NUMBER})", text))]
    maxima = [most for most in parts.values() if most]
    options = [
        *map(as_number, stated[:1]),
        sum(maxima) if len(maxima) == len(parts) else 0,
        sum(map(as_number, shares)) if len(shares) == len(parts) else 0,
        # With no stated range, what matters is that the target lies within it.
        *([1.0, 100.0, target] if target else []),
    ]
    return next((most for most in options if most and most >= (target or 0)), None)


def _baseline(blocks: Sequence[Block]) -> float | None:
    pattern = rf"(?i)(?:baseline|starting score)[^\d\n]{{0,12}}?({NUMBER})"
    found = (re.search(pattern, bare(block.text)) for block in blocks)
    return next((as_number(match[1]) for match in found if match), None)


def _target_without_range(target: float | None, direction: Direction | None, plan: Plan) -> None:
    plan.comments["metrics"] = " ".join(
        [plan.comments.get("metrics", ""), "Its points are the percent gain over the baseline."]
    )
    if target == 0 and direction == "minimize":
        plan.target = 100.0
    elif target is not None:
        plan.remarks.append(
            f"The target of {target:g} was left out, as the score's range is unknown. Give the "
            f"metric worst (today's value) and best = {target:g}, and set target = 100."
        )


def _weighted(
    parts: dict[str, float | None], documented: Sequence[str], total: float
) -> dict[str, dict[str, float]]:
    """The components as metrics, if the command is known to print each and they sum to it."""
    keys = {fold(key).removesuffix("score"): key for key in documented}
    metrics = {
        keys[fold(name)]: {"weight": most, "worst": 0.0, "best": most}
        for name, most in parts.items()
        if most and fold(name) in keys
    }
    adds_up = sum(metric["best"] for metric in metrics.values()) == total
    return metrics if adds_up and len(metrics) == len(parts) else {}
