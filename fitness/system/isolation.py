"""Calls Python code in a child process that a deadline can end.

A child is used again until it fails or falls idle, so heavy imports are paid for once.
"""

import os
import pickle
import sys
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any, TypeVar

from fitness.core.errors import BrokenEnvironment, ConfigError
from fitness.core.protocols import Completed
from fitness.core.values import one_line
from fitness.system.process import child_environment, failure_reason, open_process

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

Result = TypeVar("Result")

_IDLE_SECONDS = 30
"""After this a child exits, and so gives back its memory and its GPU."""
_LOAD_SECONDS = 300
_pickling = threading.Lock()


class CallFailed(Exception):
    """The deadline passed, or the process died."""

    def __init__(self, completed: Completed, timeout: float) -> None:
        super().__init__(failure_reason(completed, timeout))
        self.seconds = completed.seconds


class Isolation:
    """The children of one function. `key` names it in messages, and `module` holds it."""

    def __init__(self, key: str, module: str | None) -> None:
        self._key, self._module = key, module
        self._send_module = False
        self._idle: list[_Child] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return Isolation, (self._key, self._module)

    def call(self, task: Callable[[], Result], timeout: float) -> Result:
        """The deadline covers the call, and not the loading of its code."""
        child = self._loaded(task)
        started = time.monotonic()
        try:
            if finished := child.pipe.poll(min(timeout, 1e6)):
                result: Result = child.pipe.recv()
                self._idle.append(child)
                return result
        except (EOFError, OSError):
            finished = True
        except BaseException:
            child.close()
            raise
        seconds = time.monotonic() - started
        raise CallFailed(Completed(child.close(), "", "", not finished, seconds), timeout)

    def _loaded(self, task: object) -> "_Child":
        while True:
            payload = self._pickled(task)
            try:
                child, fresh = self._idle.pop(), False
            except IndexError:
                child, fresh = _Child(), True
            if (problem := child.load(payload)) is None:
                return child
            if fresh and self._send_module:
                raise BrokenEnvironment(self._refusal(problem))
            # A module that was loaded by its path, as test runners do, cannot be imported again.
            self._send_module |= fresh

    def _pickled(self, task: object) -> bytes:
        import cloudpickle

        with _pickling, ExitStack() as stack:
            if self._send_module and (module := sys.modules.get(self._module or "")):
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
            try:
                return bytes(cloudpickle.dumps(task))
            except Exception as error:
                raise ConfigError(self._refusal(str(error))) from None

    def _refusal(self, problem: str) -> str:
        return (
            f"{self._key} has a timeout, so it runs in a process of its own, but cannot be sent "
            f"there: {one_line(problem)}. Create such objects inside it, or drop the timeout."
        )


class _Child:
    def __init__(self) -> None:
        from multiprocessing import Pipe

        self.pipe, theirs = Pipe()
        # The package may have been found through a path that only this process has.
        start = f"import sys; sys.path[:] = {_import_path()!r}; import {__name__} as m; m.serve()"
        with theirs:
            end = open_process([sys.executable, "-c", start], theirs.fileno())
        self._end = weakref.finalize(self, end)

    def load(self, payload: bytes) -> str | None:
        """Start the task, or else close and say what went wrong."""
        problem: str | None = "its process ended, or did not start in time"
        try:
            with suppress(EOFError, OSError):
                self.pipe.send((_import_path(), os.getcwd(), child_environment(), payload))
                if self.pipe.poll(_LOAD_SECONDS):
                    problem = self.pipe.recv()
            return problem
        finally:
            if problem is not None:
                self.close()

    def close(self) -> int:
        returncode = self._end()
        self.pipe.close()
        return returncode or 0


def _import_path() -> list[str]:
    return [os.path.abspath(entry) for entry in sys.path]


def serve() -> None:
    from multiprocessing.connection import Connection

    pipe = Connection(os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    with suppress(EOFError, ConnectionError):
        while pipe.poll(_IDLE_SECONDS):
            _serve_one(pipe)
    os._exit(0)  # without waiting for threads that the function left running


def _serve_one(pipe: "Connection[Any, Any]") -> None:
    sys.path[:], folder, env, payload = pipe.recv()
    os.chdir(folder)
    os.environ.update(env)
    try:
        task = pickle.loads(payload)
    except Exception as error:
        pipe.send(f"{type(error).__name__}: {error}")
    else:
        pipe.send(None)
        pipe.send(task())
