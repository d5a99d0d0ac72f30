"""What a script has in place of the harness. Like the steps, it is copied as far as used."""

import faulthandler
import os
import pkgutil
import subprocess
import sys
import threading
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from ctypes import CDLL, byref, c_int, c_uint64
from functools import partial
from operator import eq, ge, le, ne
from types import SimpleNamespace
from typing import Any

from vramlab.gpu import host
from vramlab.sizes import GiB, KiB, MiB
from vramlab.steps.claims import count
from vramlab.targets import Setup

# For the statements that script.py and statements.py write.
__all__ = ["GiB", "KiB", "MiB", "SimpleNamespace", "c_int", "count", "os", "pkgutil", "suppress"]
__all__ += ["host", "partial"]

CONTROL = "--control" in sys.argv
threads: dict[int, ThreadPoolExecutor] = defaultdict(lambda: ThreadPoolExecutor(max_workers=1))


def expect(rule: str, observed: int, relation: str, bound: int) -> None:
    holds = {"==": eq, "!=": ne, "<=": le, ">=": ge}[relation](observed, bound)
    print(f"{'ok' if holds else 'FAILED'}: {rule}: expected {relation} {bound}, {observed=}")
    if not holds:
        sys.stdout.flush()
        os._exit(1)  # a driver in this state may crash as it unloads


@contextmanager
def expect_no_error(rule: str, *reported_types: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if type(error).__name__ not in reported_types:
            print("cannot run: this is not the error that was reported", file=sys.stderr)
            raise
        traceback.print_exc()
        print(f"FAILED: {rule}: expected no error, observed {error!r}")
        sys.exit(1)
    print(f"ok: {rule}: expected no error, observed none")


def expect_survival(rule: str) -> None:
    """Have a child process take the steps below, and judge its exit status."""
    if "--child" in sys.argv:
        return faulthandler.enable()
    code = subprocess.call([sys.executable, *sys.argv, "--child"])
    if code != 2:
        expect(rule, code, "==", 0)
    sys.exit(code)


def cannot_run(reason: str) -> SystemExit:
    print(f"cannot run: {reason}", file=sys.stderr)
    return SystemExit(2)


def on_thread(number: int, action: Callable[[], Any]) -> Any:
    """Thread 0 is this one. The others have never chosen a device."""
    return threads[number].submit(action).result() if number else action()


def together(*bodies: Callable[[], None], in_turn: bool = False) -> None:
    sys.setswitchinterval(1e-6)  # or calls into Python code would seldom interleave
    start = threading.Barrier(1 if in_turn else len(bodies))
    with ThreadPoolExecutor(max_workers=start.parties) as pool:
        list(pool.map(lambda body: (start.wait(), body()), bodies))


class PlainCalls:
    """Every argument that is an integer travels in a 64-bit register."""

    def __init__(self, setup: Setup) -> None:
        self.gpu = CDLL(setup.library_path)
        self.check("init", 0)

    def status(self, name: str) -> Any:
        return self.gpu[name]()

    def check(self, name: str, *args: Any) -> None:
        if code := self.gpu[name](*(c_uint64(a) if isinstance(a, int) else a for a in args)):
            self.status("take_last_error")
            raise (MemoryError if code == 2 else RuntimeError)(f"{name} returned {code}")

    def get(self, name: str, *args: Any) -> int:
        self.check(name, byref(result := c_uint64()), *args)
        return result.value


class BareCalls(PlainCalls):
    """For tests of the driver, which judge its statuses and its last error."""

    def attempt(self, name: str, *args: Any) -> Any:
        words = (c_uint64(arg) if isinstance(arg, int) else arg for arg in args)
        code = self.gpu[name](*words) if hasattr(self.gpu, name) else 801
        if code == 801:
            raise cannot_run(f"this driver does not offer {name}")
        return code

    def check(self, name: str, *args: Any) -> None:
        if code := self.attempt(name, *args):
            raise (MemoryError if code == 2 else RuntimeError)(f"{name} returned {code}")


class ForeignTarget:
    """For a target that is not copied: the script makes it, and these pass calls on to it."""

    made: Any

    def allocate(self, size_bytes: int, device: int, stream: int) -> Any:
        return self.made.allocate(size_bytes, device, stream)

    def free(self, address: int) -> None:
        self.made.free(address)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.made, name)
