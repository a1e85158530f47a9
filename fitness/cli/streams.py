"""Standard streams that outlast their readers, so that a run and its exit code do too."""

import errno
import io
import os
import sys
from typing import Any, TextIO


class _Outlet(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            # A result that does not fit on the disk is an error. Lost progress lines are not.
            if self.fileno() == 1 and error.errno not in (errno.EPIPE, errno.EIO):
                os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
                raise
            return len(data)


def secure_streams() -> None:
    # A closed descriptor would go to the next file opened, and stray output with it.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    sys.stdin = sys.stdin or open(0, closefd=False)  # noqa: SIM115
    sys.stdout, sys.stderr = _reopened(1, sys.stdout), _reopened(2, sys.stderr)


def _reopened(descriptor: int, stream: TextIO | None) -> TextIO:
    outlet = io.BufferedWriter(_Outlet(descriptor, "w", closefd=False))
    encoding = stream.encoding if stream else None
    return io.TextIOWrapper(outlet, encoding, errors="replace", line_buffering=True)
