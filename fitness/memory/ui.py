"""Opens MLflow's UI on the overlaid curves of one goal's runs."""

import http.client
import os
import socket
import sys
import threading
import webbrowser
from collections.abc import Callable
from contextlib import closing
from urllib.parse import urlencode

from fitness.core.errors import BrokenEnvironment, ConfigError
from fitness.memory.courier import run_job
from fitness.memory.messenger import Messenger
from fitness.memory.mirror import sync
from fitness.memory.store import Store
from fitness.memory.tracking import VIEW, Receipt, embedded_uri, public_uri, tracking_uri
from fitness.system.process import failure_reason, run_process

_HOST = "127.0.0.1"
_USUAL_PORT = 5000
_SYNC_SECONDS = 5.0


def serve_ui(
    store: Store,
    name: str,
    *,
    port: int | None = None,
    open_browser: bool = True,
    announce: Callable[[str], None],
) -> None:
    """Bring MLflow up to date and announce the link. A local store is served until interrupted."""
    if not store.numbers(name):
        store.read(name)  # Raises, with the nearest name.
    uri = tracking_uri(store)
    remote = uri.startswith(("http://", "https://", "databricks"))
    port = 0 if remote else _free_port(port)
    page = runs_page(_prepare(store, name, uri, announce))

    def show(address: str) -> None:
        announce(address + page)
        if not remote:
            announce("Serving until you press Ctrl-C.")
        if open_browser:
            webbrowser.open(address + page)

    if uri.startswith("databricks"):
        announce(f"The runs are in the experiment {name!r} of your Databricks workspace.")
    elif remote:
        show(public_uri(uri).rstrip("/"))
    else:
        _serve(store, uri, port, show)


def runs_page(experiment_id: str) -> str:
    # A filter in the link would make the UI ignore the preset, which holds one.
    settings = {
        "workflowType": "machine_learning",
        "compareRunsMode": "CHART",
        "viewStateShareKey": VIEW,
    }
    return f"/#/experiments/{experiment_id}/runs?{urlencode(settings)}"


def _prepare(store: Store, name: str, uri: str, warn: Callable[[str], None]) -> str:
    """The id of the goal's experiment, once it has every run."""
    if uri == embedded_uri(store):
        # Showing an untracked run sends it nowhere but into the same store.
        for number in store.numbers(name):
            if not (receipt := Receipt(store, store.run_folder(name, number), uri)).path.exists():
                receipt.expect()
    messenger = Messenger(uri, warn)
    messenger.has_warned = True  # Here an outage is an error.
    run_job("view", messenger, store=str(store.root), name=name)
    if messenger.failure:
        is_ours = uri == embedded_uri(store)
        remedy = "Delete it, and it is rebuilt from the ledgers." if is_ours else "Check the URI."
        cause = messenger.failure
        raise BrokenEnvironment(f"MLflow at {public_uri(uri)} is unavailable ({cause}). {remedy}")
    sync(store, warn)
    return messenger.experiment


def _free_port(wanted: int | None) -> int:
    for port in (_USUAL_PORT, 0) if wanted is None else (wanted,):
        try:
            with socket.create_server((_HOST, port)) as probe:
                return int(probe.getsockname()[1])
        except (OSError, OverflowError):
            continue
    raise ConfigError(f"Port {wanted} cannot be used. Choose another, or leave it out.")


def _serve(store: Store, uri: str, port: int, show: Callable[[str], None]) -> None:
    command = [sys.executable, "-P", "-m", "mlflow", "server", "--workers", "1"]
    command += ["--host", _HOST, "--port", str(port), "--no-serve-artifacts"]
    command += ["--default-artifact-root", (store.root / "mlartifacts").as_uri()]
    env = {
        "MLFLOW_BACKEND_STORE_URI": uri,  # Other users can read a command line.
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_DISABLE_TELEMETRY": os.environ.get("MLFLOW_DISABLE_TELEMETRY", "true"),
    }
    stopped = threading.Event()
    threading.Thread(target=_attend, args=(store, port, show, stopped), daemon=True).start()
    try:
        completed = run_process(command, cwd=store.root, env=env)
    finally:
        stopped.set()
    raise BrokenEnvironment(f"The MLflow server {failure_reason(completed, None)}")


def _attend(store: Store, port: int, show: Callable[[str], None], stopped: threading.Event) -> None:
    """Show the link once it works, then keep sending what `fitness try` leaves for later."""
    while not _is_up(port):
        if stopped.wait(0.2):
            return
    threading.Thread(target=show, args=(f"http://{_HOST}:{port}",), daemon=True).start()
    while not stopped.wait(_SYNC_SECONDS):
        sync(store, warn=lambda _: None)


def _is_up(port: int) -> bool:
    try:
        with closing(http.client.HTTPConnection(_HOST, port, timeout=2)) as connection:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
    except (OSError, http.client.HTTPException):
        return False
