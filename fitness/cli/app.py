"""The `fitness` command."""

import os
import signal
import sys

import typer

from fitness.cli import driving, exchange, reading, running, steering
from fitness.cli.output import fail
from fitness.core.errors import FitnessError

app = typer.Typer(
    help="Optimize a weighted composite of metrics, and wake up to a gain that is real.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

for command in (
    running.demo,
    exchange.init,
    running.score,
    running.optimize,
    driving.start,
    driving.try_,
    driving.check,
    driving.finish,
    reading.status,
    reading.log,
    reading.show,
    reading.memory,
    reading.compare,
    reading.report,
    reading.ui,
    steering.review,
    steering.note,
    steering.stop,
    steering.apply,
    exchange.import_,
    exchange.export,
):
    app.command(command.__name__.rstrip("_"))(command)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("fitness-loop"))
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(
        False, "--version", callback=_show_version, is_eager=True, help="Show the version."
    ),
) -> None:
    pass


def main() -> None:
    for name in ("SIGTERM", "SIGHUP"):
        # Under nohup, SIGHUP is ignored and must stay so.
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) is not signal.SIG_IGN:
            signal.signal(getattr(signal, name), signal.default_int_handler)
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="replace")
    try:
        app(prog_name="fitness")
    except FitnessError as error:
        fail(str(error), error.exit_code)
    except BrokenPipeError:
        os._exit(0)
    except OSError as error:
        fail(f"{error}. Fix that, then run again: every recorded trial is safe.", 3)
