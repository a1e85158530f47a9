"""The process that talks to MLflow, as the user's process sees it.

MLflow takes a second to import, holds the GIL, sets environment variables and can hang beyond the
reach of any timeout. In a process of its own it does none of that to the loop.
"""

import json
import os
import subprocess
import sys
import threading
import time
import weakref
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import IO, Any

import psutil

from fitness.memory.messenger import Messenger

CRASHED = "its client crashed"

_BUSY_CPU_SECONDS = 0.015
"""What a few answered requests cost, and far more than waiting does."""
_idle: list["Courier"] = []
"""At most one, kept so that the next run need not wait for MLflow to be imported."""


class Courier:
    """Does one job at a time. Its process ends with this object, and with our own process."""

    def __init__(self) -> None:
        home = str(Path(__file__).parents[2])
        folders = [folder for folder in sys.path if folder and folder != os.getcwd()]
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "fitness.memory.courier_main", str(os.getpid())],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            env={**os.environ, "PYTHONPATH": os.pathsep.join([*folders, home])},
            start_new_session=True,  # Ctrl-C is for the loop, whose last events must still arrive.
        )
        self._owner = os.getpid()
        self.replies: SimpleQueue[dict[str, str]] = SimpleQueue()
        self.end = weakref.finalize(self, _end, self._process, self._owner)
        reading = (self._process.stdout, self.replies)
        threading.Thread(target=_read, args=reading, name="fitness-mlflow", daemon=True).start()

    @classmethod
    def start(cls, job: str, uri: str, **details: Any) -> "Courier":
        """A courier that has begun `job`, in our present folder and environment."""
        courier = _take_idle() or cls()
        env = {**os.environ, "MLFLOW_TRACKING_URI": uri}
        courier.send(job=job, uri=uri, env=env, cwd=os.getcwd(), **details)
        return courier

    def send(self, **message: Any) -> None:
        assert self._process.stdin
        unsent = memoryview(json.dumps(message).encode() + b"\n")
        with suppress(OSError):  # If it has died, the replies say so.
            while unsent:
                unsent = unsent[self._process.stdin.write(unsent) :]

    def wait(self, messenger: Messenger) -> bool:
        """Wait for as long as it works, and give up once it idles. False if it has died."""
        outcome = "stalled"
        try:
            outcome = self._outcome(messenger)
        finally:
            if outcome == "done" and not _idle:
                _idle.append(self)
            else:
                self.end()
        if outcome == "stalled":
            messenger.fail("it does not answer")
        return outcome != "died"

    def _outcome(self, messenger: Messenger) -> str:
        spent, since = self._cpu_seconds(), time.monotonic()
        while time.monotonic() - since < messenger.patience:
            try:
                reply = self.replies.get(timeout=0.1)
            except Empty:
                if (now := self._cpu_seconds()) - spent > _BUSY_CPU_SECONDS:
                    spent, since = now, time.monotonic()
                continue
            if "outcome" in reply:
                return reply["outcome"]
            messenger.hear(reply)
        return "stalled"

    def _cpu_seconds(self) -> float:
        try:
            times = psutil.Process(self._process.pid).cpu_times()
        except psutil.Error:
            return 0.0
        return times.user + times.system


def run_job(job: str, messenger: Messenger, **details: Any) -> None:
    """Do a job and wait for it. One that dies, as an idle courier does in time, is done again."""
    for _ in range(2):
        try:
            courier = Courier.start(job, messenger.uri, **details)
        except OSError as error:
            messenger.fail(str(error))
            return
        if courier.wait(messenger):
            return
    messenger.fail(CRASHED)


def _take_idle() -> Courier | None:
    with suppress(IndexError):
        courier = _idle.pop()
        if courier._owner == os.getpid() and courier.replies.empty():
            return courier
    return None


def _read(stream: IO[bytes], replies: SimpleQueue[dict[str, str]]) -> None:
    with stream:
        for line in stream:
            with suppress(ValueError):  # A site customization may print as the interpreter starts.
                if isinstance(reply := json.loads(line), dict):
                    replies.put(reply)
    replies.put({"outcome": "died"})


def _end(process: "subprocess.Popen[bytes]", owner: int) -> None:
    assert process.stdin
    if os.getpid() == owner:
        process.kill()
        process.wait()
    process.stdin.close()
