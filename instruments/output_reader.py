"""Decides which of a command's printed values are its metrics."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from fitness.core.composite import Fitness
from fitness.core.errors import UnusableReading
from fitness.core.limits import MAX_RECORDED_NUMBERS
from fitness.core.reading import Reading
from fitness.instruments.printed import Finding, Rank, find_values, fold_name
from fitness.instruments.quantities import Quantity, Units, parse_quantity
from fitness.instruments.results import CASES, COST, FEEDBACK, declared_metrics, make_reading

_NAME = re.compile(r"[^\W\d]\S*(?: [^\s\d]\S*){0,4}")
"""A few words. `Epoch 7 loss` is not one, or every line of a log would be recorded."""


class OutputReader:
    """Reads the output of one command, time after time."""

    def __init__(self) -> None:
        self._units = Units()

    def read(
        self, texts: Sequence[str], fitness: Fitness, seed: int, seconds: float, output: str
    ) -> Reading:
        """A later one of `texts` is read only for what the earlier ones lack."""
        declared = declared_metrics(fitness)
        fields: dict[str, Any] = {}
        problem, fault = None, ""
        try:
            for text in texts:
                findings, json_fault = find_values(text, declared)
                fault = fault or json_fault
                fields = _undeclared(findings, declared) | fields
                for name, value in _choose(findings, declared).items():
                    if name not in fields:
                        fields[name] = self._number(fitness, name, value)
                if CASES in fields or all(name in fields for name in declared):
                    break
        except UnusableReading as unusable:
            problem = str(unusable)
        interpret = partial(self._case, fitness)
        reading = make_reading(fields, fitness, seed, seconds, output=output, interpret=interpret)
        if reading.error and fault and any(name not in fields for name in declared):
            problem = problem or f"{reading.error}; the JSON is broken: {fault}"
        return replace(reading, metrics={}, cases={}, error=problem) if problem else reading

    def _case(self, fitness: Fitness, values: dict[str, Any]) -> dict[str, Any]:
        declared = declared_metrics(fitness)
        if all(type(values.get(name)) in (int, float) for name in declared):
            return values
        findings = [Finding(name, value, Rank.PLAIN) for name, value in values.items()]
        chosen = _choose(findings, declared)
        return values | {name: self._number(fitness, name, v) for name, v in chosen.items()}

    def _number(self, fitness: Fitness, name: str, value: Any) -> Any:
        try:
            quantity = parse_quantity(value) if isinstance(value, str) else Quantity(value)
            return self._units.convert(name, fitness.metrics[name], quantity) if quantity else value
        except UnusableReading as problem:
            raise UnusableReading(f"the metric {name!r} cannot be read: {problem}") from None


def _choose(findings: Sequence[Finding], declared: Sequence[str]) -> dict[str, Any]:
    """For each declared metric the last value of the highest rank."""
    by_folded = {fold_name(name): name for name in declared}
    has_cases = any(finding.name == CASES and _holds_cases(finding) for finding in findings)
    best: dict[str, tuple[int, Any]] = {}
    for printed_name, value, rank in findings:
        level: int = rank
        name = printed_name if printed_name in declared else by_folded.get(fold_name(printed_name))
        if name is None and printed_name.endswith((")", "]")):
            without_unit = re.sub(r"[(\[][^(\[]{1,8}$", "", printed_name)
            name, level = by_folded.get(fold_name(without_unit)), Rank.LOOSE - 1
        if not printed_name and len(declared) == 1 and not has_cases:
            name, level = declared[0], Rank.LOOSE - 2
        if name is not None and level >= best.get(name, (level,))[0]:
            best[name] = level, value
    return {name: value for name, (_, value) in best.items()}


def _holds_cases(finding: Finding) -> bool:
    """`cases: 12` is a count."""
    return isinstance(finding.value, dict | list)


def _undeclared(findings: Sequence[Finding], declared: Sequence[str]) -> dict[str, Any]:
    """The reserved fields, and the numbers that are recorded without being scored."""
    taken = set(map(fold_name, declared))
    fields: dict[str, Any] = {}
    for finding in findings:
        name, value, rank = finding
        if name in (FEEDBACK, CASES):
            if name == FEEDBACK or _holds_cases(finding):
                fields[name] = value
        elif rank > Rank.LOOSE and (name == COST or len(fields) < MAX_RECORDED_NUMBERS):
            if isinstance(value, str):
                with suppress(UnusableReading):
                    value = (parse_quantity(value) or (value,))[0]
            if _NAME.fullmatch(name) and fold_name(name) not in taken:
                fields[name] = value
    return fields
