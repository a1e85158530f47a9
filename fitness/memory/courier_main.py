"""The courier's process: takes jobs as lines of JSON, and exits as soon as its parent is gone."""

import gc
import json
import logging
import os
import sys
import threading
import time
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

_IDLE_SECONDS = 300
_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_DISABLE_AGENT_HINT": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
}
_SETTINGS = {
    # A request repeated blindly can create a run twice. We repeat only after looking.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_ENABLE_ASYNC_LOGGING": "false",
    # A pooled connection would go on writing to a database that the user has deleted.
    "MLFLOW_SQLALCHEMYSTORE_POOLCLASS": "NullPool",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}


def main(parent: int) -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    logging.disable()
    gc.set_threshold(200_000)  # By default, collecting takes a quarter of MLflow's start-up.
    messages: SimpleQueue[dict[str, Any]] = SimpleQueue()
    threading.Thread(target=_listen, args=(messages,), daemon=True).start()
    if os.name == "posix":
        threading.Thread(target=_outlive_nobody, args=(parent,), daemon=True).start()

    def reply(**message: str) -> None:
        print(json.dumps(message), file=replies, flush=True)

    def told_to_finish(seconds: float) -> bool:
        with suppress(Empty):
            return "finish" in messages.get(timeout=seconds)
        return False

    with suppress(Empty):
        while job := messages.get(timeout=_IDLE_SECONDS):
            os.environ.clear()
            os.environ.update(_DEFAULTS | job.pop("env") | _SETTINGS)
            os.chdir(job.pop("cwd"))
            from fitness.memory.courier_jobs import do_job  # MLflow reads settings on import.

            do_job(job, reply, told_to_finish)
            reply(outcome="done")


def _listen(messages: SimpleQueue[dict[str, Any]]) -> None:
    try:
        for line in sys.stdin.buffer:
            messages.put(json.loads(line))
    finally:
        os._exit(0)


def _outlive_nobody(parent: int) -> None:
    """The end of our input is not enough: a fork of the parent can hold the pipe open."""
    while os.getppid() == parent:
        time.sleep(0.25)
    os._exit(0)


if __name__ == "__main__":
    try:
        main(int(sys.argv[1]))
    finally:
        os._exit(0)
