"""A disk that fills up, and folders that vanish under a run."""

import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from fault_rig import FULL, NAME, SETUPS, Launch, Night, moment, sample
from process_watch import eventually
from toy_goals import POINTS, run_script

from fitness import BrokenEnvironment, Goal

_PAGE = 4096


class SmallDisk:
    """A tmpfs that only processes in its mount namespace see at `place`."""

    def __init__(self, holder, place):
        self.enter = ["nsenter", f"--target={holder.pid}", "--user", "--mount"]
        self.enter += ["--preserve-credentials", "--wd"]
        self.view = Path(f"/proc/{holder.pid}/root{place}")

    def fill(self, pages_left):
        self.clear()
        with (self.view / "filler").open("wb", buffering=0) as filler:
            written = filler.write(bytes(shutil.disk_usage(self.view).total))
            filler.truncate(max(0, written - pages_left * _PAGE))

    def clear(self):
        (self.view / "filler").unlink(missing_ok=True)


@contextmanager
def small_disk(place, folder):
    place.mkdir()
    if not shutil.which("unshare"):
        pytest.skip("there are no mount namespaces here")
    script = 'mount -t tmpfs -o size=16m small "$0" && echo ready && exec cat'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, place]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=folder, **pipes) as holder:
        if not holder.stdout.readline():
            pytest.skip("a mount namespace is not permitted here")
        yield SmallDisk(holder, place)


DISKS = [(place, setup) for place in ("store", "TMPDIR") for setup in (*SETUPS[:2], SETUPS[4])]


@pytest.mark.parametrize(("place", "setup"), DISKS if FULL else DISKS[:1])
def test_a_full_disk(tmp_path, place, setup, record_property):
    night = Night(tmp_path / "p", setup, FITNESS_TRACKING=str(int(FULL)))
    where = night.store.root if place == "store" else tmp_path / "tmp"
    night.env |= {"TMPDIR": str(where)} if place == "TMPDIR" else {}
    # Each amount of room lets the run get a few writes further.
    rooms = [0, 1, 2, 3, 5, 8, 12, 16, 24, 40] if place == "store" else [0, 1]
    rooms = [*rooms, "midway", "midway", 0, 2] if FULL else [0, "midway"]
    with small_disk(where, night.folder) as disk:
        night.prefix = disk.enter
        if place == "store":
            night.store.root = disk.view
        for room in rooms:
            disk.clear() if room == "midway" else disk.fill(room)
            reached, start = moment(night, "decision"), night.count("decided")
            with night.launch() as launch:
                if room == "midway":
                    assert launch.until(reached), launch.output
                    disk.fill(0)
                if launch.until(lambda start=start: night.count("decided") > start + 5):
                    launch.interrupt()  # It needs no room there.
                code = launch.wait()
                said = launch.output.lower()
                assert code == 130 or (code == 3 and ("space" in said or "room" in said)), said
        disk.clear()
        night.finish()
    record_property("full disks", len(rooms))


REMOVALS = [(what, setup) for what in ("store", "project") for setup in (*SETUPS[:2], SETUPS[4])]


@pytest.mark.parametrize("stage", sample(["proposal", "decision"]))
@pytest.mark.parametrize(("what", "setup"), sample(REMOVALS))
def test_deleting_a_folder_under_a_run(tmp_path, what, setup, stage):
    night = Night(tmp_path / "p", setup, FITNESS_TRACKING=str(int(FULL)))
    doomed = night.store.root if what == "store" else night.folder
    with night.launch() as launch:
        assert launch.until(moment(night, stage))
        # Half way through, the run would name whichever file it missed first.
        launch.process.send_signal(signal.SIGSTOP)
        eventually(lambda: shutil.rmtree(doomed, ignore_errors=True) or not doomed.exists())
        launch.process.send_signal(signal.SIGCONT)
        assert launch.wait(120) == 3
        assert "was deleted" in launch.output.splitlines()[-1], launch.output
    if what == "store":
        assert len(night.finish()) == 1


def test_deleting_the_store_under_a_function():
    def measure(candidate):
        if candidate["x"] == 30:
            shutil.rmtree(".fitness")
        return {"x": candidate["x"]}

    with pytest.raises(BrokenEnvironment, match="was deleted"):
        run_script(20, 30, 40, goal=Goal(measure, POINTS))
    assert run_script(20).verdict == "IMPROVED"


_RACER = """
import sys, fitness.api.project, fitness.cli.commands, fitness.cli.app
print("ready", flush=True)
sys.stdin.read()
fitness.cli.app.main()
"""


@pytest.mark.parametrize("setup", SETUPS[:2] * 3 if FULL else SETUPS[:1])
def test_two_runs_start_at_the_same_instant(tmp_path, setup):
    night = Night(tmp_path / "p", setup)
    command = [sys.executable, "-c", _RACER, "optimize"]
    one = Launch(command, night.folder, stdin=subprocess.PIPE)
    other = Launch(command, night.folder, stdin=subprocess.PIPE)
    with one, other:
        assert one.until(lambda: "ready" in one.output and "ready" in other.output)
        one.process.stdin.close()
        other.process.stdin.close()
        one.until(lambda: other.process.poll() is not None)
        loser, winner = (other, one) if one.process.poll() is None else (one, other)
        assert (loser.wait(), "under way" in loser.output) == (2, True), loser.output
        assert winner.until(lambda: night.count("decided")), winner.output
        winner.interrupt()
        assert winner.wait() == 130
    assert night.store.numbers(NAME) == [1]
    if FULL:
        night.finish()
