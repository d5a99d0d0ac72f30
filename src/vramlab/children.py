"""Running a user's command so that it behaves as if nothing stood between it and the shell."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from vramlab.errors import UsageError

_KEYBOARD_SIGNALS = ("SIGINT", "SIGQUIT", "SIGBREAK")
_SIGNALS = (*_KEYBOARD_SIGNALS, "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")


@contextmanager
def running(
    words: Sequence[str], environment: Mapping[str, str], *, program: str | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """Start the command, and pass our signals on to it until the block ends."""
    process: subprocess.Popen[bytes] | None = None
    early_signals: list[int] = []

    def forward(number: int, _frame: object) -> None:
        if process is None:
            early_signals.append(number)  # the command may be running before Popen returns
        # Ctrl-C reaches the whole foreground group, and a second one would cut clean-up short.
        elif not (signal.Signals(number).name in _KEYBOARD_SIGNALS and _is_in_foreground()):
            process.send_signal(number)

    numbers = [getattr(signal, name) for name in _SIGNALS if hasattr(signal, name)]
    # Under nohup, the command must go on ignoring what we were told to ignore.
    heeded = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
    previous = {number: signal.signal(number, forward) for number in heeded}
    try:
        try:
            process = subprocess.Popen(words, executable=program, env=environment, close_fds=False)
        except OSError as error:
            raise UsageError(f"cannot run {words[0]!r}: {error.strerror}") from None
        for number in early_signals:
            forward(number, None)
        yield process
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def shell_status(return_code: int) -> int:
    """128 + N after signal N."""
    return return_code if return_code >= 0 else 128 - return_code


def _is_in_foreground() -> bool:
    if sys.platform == "win32":
        return True
    with suppress(OSError), Path("/dev/tty").open("rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
