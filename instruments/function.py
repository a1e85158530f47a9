"""Python functions as instruments and as checks."""

import copy
import dis
import inspect
import os
import time
import traceback
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

from fitness.core.candidate import Candidate
from fitness.core.composite import Fitness
from fitness.core.errors import ConfigError
from fitness.core.limits import MAX_FEEDBACK_CHARS
from fitness.core.protocols import Site
from fitness.core.reading import CheckResult, Reading
from fitness.core.values import clip, one_line
from fitness.instruments.fingerprint import fingerprint_function
from fitness.instruments.results import make_reading
from fitness.system.isolation import CallFailed, Isolation
from fitness.system.secrets import mask_secrets

_IMMUTABLE = (float, int, str, bool, type(None))
_FRAMES_SHOWN = 5


class _UserFunction:
    """Runs in our process, unless there is a deadline: only another process can be ended."""

    def __init__(self, function: Callable[..., Any], key: str) -> None:
        self.function = function
        self._call = partial(_call, function, _seed_style(function, key))
        self._isolation = Isolation(key, getattr(_innermost(function), "__module__", None))

    def fingerprint(self) -> str:
        return fingerprint_function(self.function)


class FunctionInstrument(_UserFunction):
    def read(self, site: Site, seed: int, fitness: Fitness, timeout: float | None) -> Reading:
        if timeout is None:
            return _read(self._call, site.candidate, seed, fitness)
        try:
            task = partial(_read, self._call, dict(site.candidate), seed, fitness)
            return self._isolation.call(task, timeout)
        except CallFailed as failure:
            return Reading(seed, error=str(failure), seconds=failure.seconds)


class FunctionCheck(_UserFunction):
    def __init__(self, function: Callable[..., Any], key: str) -> None:
        super().__init__(function, key)
        self._only_asserts = _never_returns_a_value(function)

    def run(self, site: Site, timeout: float | None) -> CheckResult:
        return self.decide(dict(site.candidate), timeout)

    def decide(self, subject: Candidate | str, timeout: float | None) -> CheckResult:
        task = partial(_decide, self._call, subject, self._only_asserts)
        try:
            return task() if timeout is None else self._isolation.call(task, timeout)
        except CallFailed as failure:
            return CheckResult(False, str(failure))


def _read(call: Callable[..., Any], candidate: Candidate, seed: int, fitness: Fitness) -> Reading:
    started = time.perf_counter()
    try:
        result = call(candidate, seed)
        return make_reading(result, fitness, seed, time.perf_counter() - started)
    except (Exception, SystemExit) as error:
        reason = one_line(mask_secrets(f"{type(error).__name__}: {error}"), 300).removesuffix(":")
        seconds = time.perf_counter() - started
        return Reading(seed, feedback=_short_traceback(error), error=reason, seconds=seconds)


def _decide(call: Callable[..., Any], subject: Candidate | str, only_asserts: bool) -> CheckResult:
    try:
        match result := call(subject, 0):
            case CheckResult():
                return result
            case tuple((verdict, str(remark))):
                return CheckResult(bool(verdict), clip(mask_secrets(remark), MAX_FEEDBACK_CHARS))
        # `re.search` and `dict.get` say no with None; a function that only asserts says yes.
        if result or (result is None and only_asserts):
            return CheckResult(True)
        return CheckResult(False, f"returned {one_line(mask_secrets(repr(result)), 60)}")
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # pytest's `fail` and `raises` raise no Exception
        return CheckResult(False, _short_traceback(error))


def _call(function: Callable[..., Any], style: str, subject: Candidate | str, seed: int) -> Any:
    if not isinstance(subject, str):
        subject = {k: v if type(v) in _IMMUTABLE else copy.deepcopy(v) for k, v in subject.items()}
    if style == "keyword":
        result = function(subject, seed=seed)
    else:
        result = function(subject, seed) if style == "positional" else function(subject)
    return _awaited(result) if inspect.iscoroutine(result) else result


def _awaited(coroutine: Any) -> Any:
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:  # a notebook's own loop occupies this thread
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, coroutine).result()
    return asyncio.run(coroutine)


def _seed_style(function: Callable[..., Any], key: str) -> str:
    """How the function takes the seed: by `keyword`, as a second `positional`, or not at all."""
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return "none"
    calls: dict[str, tuple[tuple[int, ...], dict[str, int]]] = {
        "keyword": ((0,), {"seed": 0}),
        "none": ((0,), {}),
        "positional": ((0, 0), {}),
    }
    order = ("keyword", "positional") if "seed" in signature.parameters else ("none", "positional")
    for style in order:
        try:
            signature.bind(*calls[style][0], **calls[style][1])
        except TypeError:
            continue
        return style
    raise ConfigError(
        f"{key} takes {one_line(str(signature), 80)}. Give a function of (candidate) or of "
        "(candidate, seed), where the candidate is a dict."
    )


def _innermost(function: Any) -> Any:
    while isinstance(function := inspect.unwrap(function), partial):
        function = function.func
    return function if inspect.isroutine(function) else type(function).__call__


def _never_returns_a_value(function: Callable[..., Any]) -> bool:
    code = getattr(_innermost(function), "__code__", None)
    if code is None:
        return False
    steps = list(dis.get_instructions(code))
    for before, step in pairwise(steps):
        if step.opname == "RETURN_CONST" and step.argval is not None:
            return False
        loads_none = before.opname == "LOAD_CONST" and before.argval is None
        if step.opname == "RETURN_VALUE" and (step.is_jump_target or not loads_none):
            return False
    return True


def _short_traceback(error: BaseException) -> str:
    """The first frame of the user's code and the last few, without ours."""
    ours = os.path.dirname(__file__)
    frames = traceback.extract_tb(error.__traceback__)
    frames[:] = [frame for frame in frames if os.path.dirname(frame.filename) != ours]
    del frames[1 : 1 - _FRAMES_SHOWN]
    lines = [*frames.format(), *traceback.format_exception_only(error)]
    return clip(mask_secrets("".join(lines).rstrip()), MAX_FEEDBACK_CHARS)
