"""A whole run: groups side by side, each on its own GPUs, with nothing lost if it ends early."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from vramlab.errors import CannotRunError, UsageError
from vramlab.results.model import Plan, Run
from vramlab.results.store import RunWriter
from vramlab.runner.execute import leases
from vramlab.runner.execute.options import RunOptions
from vramlab.runner.execute.processes import usable_cores
from vramlab.runner.execute.starters import Starters
from vramlab.runner.execute.supervisor import RunState, Supervisor
from vramlab.runner.execute.worker_process import (
    check_pytest_arguments,
    fresh_pytest,
    placed_worker,
    placement_environment,
    pytest_environment,
)
from vramlab.runner.plan import discovery, limits
from vramlab.runner.plan.environment import describe_environment
from vramlab.runner.plan.known_failures import KnownFailures
from vramlab.runner.plan.planning import Placement, RunPlan, planned_group
from vramlab.runner.worker.assignment import Worker
from vramlab.virtual import launch

# Each worker may hold a copy of torch, so a large machine's cores are not all put to use unasked.
MAX_DEFAULT_PROCESSES = 8
_TICK_S = 0.1
_STOP_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")


@dataclass(frozen=True)
class Ending:
    run: Run
    signal_number: int | None = None
    write_error: OSError | None = None
    kept_earlier_run: bool = False


def check_virtual_gpus(plan: RunPlan) -> None:
    """Refuse a plan that needs virtual GPUs where there are none."""
    if any(p.machine for p in plan.placements) and (reason := launch.why_unavailable()):
        raise CannotRunError(reason if plan.request.mode else f"no GPU was found, and {reason}")


def execute(plan: RunPlan, options: RunOptions, on_tick: Callable[[RunState], None]) -> Ending:
    """Run the plan and store its results. `on_tick` is called on this thread as it goes."""
    started_s = time.monotonic()
    limits.pin_budget_bytes()  # a mistyped one is refused before it costs the earlier results
    if arguments := options.for_pytest():
        check_pytest_arguments(arguments)
    run = Run(
        seed=options.seed,
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        notes=plan.notes,
        environment=describe_environment(plan),
        plan=Plan(
            matrix=plan.request.matrix,
            depth=plan.matrix.depth,
            shard=options.shard,
            groups=[
                planned_group(p.group, virtual=p.virtual, real_hip=p.real_hip)
                for p in plan.placements
            ],
        ),
        cases=[],
    )
    files = [*map(Path, plan.matrix.known_failures), *options.known_failure_files]
    known_failures = KnownFailures.load(files, run.environment.targets, strict=options.strict)
    found = [gpus for gpus in run.environment.gpus if gpus.hip_runtime]
    found += plan.found.values()
    stop, write_error = threading.Event(), None
    is_refused = kept_earlier_run = False
    with leases.output_folder(options.out), stopping_on_signals(stop) as signals:
        state = RunState(plan, options, _open_writer(run, options.out), known_failures, stop)
        try:
            _Scheduler(state, on_tick).run()
        except UsageError:
            is_refused = True
            raise
        except OSError as error:
            write_error = error
            run.notes.append(f"stopped: {error}")
        finally:
            run.notes += [f"stopped by {signal.Signals(number).name}" for number in signals[:1]]
            run.notes += known_failures.unmatched(state.tests, found) if state.tests else []
            try:
                is_empty = not run.cases and not any(group.case_ids for group in run.plan.groups)
                duration_s, provisional = time.monotonic() - started_s, is_refused or is_empty
                kept_earlier_run = not state.writer.close(duration_s, provisional=provisional)
            except OSError as error:
                write_error = error
    return Ending(run, next(iter(signals), None), write_error, kept_earlier_run)


def _open_writer(run: Run, folder: Path) -> RunWriter:
    try:
        return RunWriter(run, folder)
    except (FileExistsError, NotADirectoryError) as error:
        raise UsageError(f"--out {folder}: a file is in the way of {error.filename}") from None
    except OSError as error:
        raise CannotRunError(f"cannot write to {folder}: {error.strerror}") from None


@contextlib.contextmanager
def stopping_on_signals(stop: threading.Event) -> Iterator[list[int]]:
    received: list[int] = []

    def on_signal(number: int, _frame: object) -> None:
        received.append(number)
        # A second Ctrl-C ends the runner outright, which the journal and the workers are made for.
        signal.signal(number, signal.SIG_DFL)
        stop.set()

    with contextlib.ExitStack() as restore:
        for number in (getattr(signal, name) for name in _STOP_SIGNALS if hasattr(signal, name)):
            # Under nohup, a hang-up is to be ignored.
            is_ignored = number.name == "SIGHUP" and signal.getsignal(number) == signal.SIG_IGN
            if threading.current_thread() is threading.main_thread() and not is_ignored:
                restore.callback(signal.signal, number, signal.signal(number, on_signal))
        yield received


class _Scheduler:
    def __init__(self, state: RunState, on_tick: Callable[[RunState], None]) -> None:
        plan, options = state.plan, state.options
        self._state = state
        self._on_tick = on_tick
        self._processes = options.processes or min(
            usable_cores(), MAX_DEFAULT_PROCESSES, limits.workers_that_fit()
        )
        # Only groups on real cards lock any memory, and no two of them share a card.
        cards = sum(len(gpus.testable_cards) for gpus in plan.found.values())
        share_bytes = limits.pin_budget_bytes() // max(1, min(self._processes, cards))
        self._limits = limits.on_hardware(options.may_overfill, share_bytes)
        self._runnable = [placement for placement in plan.placements if not placement.refusal]
        self._starters = Starters()
        self._leases = leases.CardLeases(
            state.stop, partial(state.writer.note, "waiting for GPUs that another run has leased")
        )
        self._worker = Worker(
            seed=options.seed,
            depth=plan.matrix.depth,
            duration_s=options.duration_s or plan.matrix.duration,
            allow_shared=options.allow_shared,
        )

    def run(self) -> None:
        # One group of each outside target goes first, since only a worker can find it mistyped.
        trials = {p.spec.name: p for p in self._runnable[::-1] if not p.spec.builtin}
        longest_first = sorted(self._runnable, key=_likely_length, reverse=True)
        ordered = sorted(longest_first, key=lambda p: p is not trials.get(p.spec.name))
        with self._starters:
            self._side_by_side([partial(self._run_group, placement) for placement in ordered])
        if refused := [p for p in self._state.plan.placements if p.refusal]:
            start = partial(fresh_pytest, pytest_environment(os.environ))
            self._side_by_side([Supervisor(self._state, refused, self._worker, start).run])

    def _side_by_side(self, tasks: list[Callable[[], None]]) -> None:
        def unless_stopped(task: Callable[[], None]) -> None:
            with contextlib.suppress(leases.StoppedError):
                if not self._state.stop.is_set():
                    task()

        with ThreadPoolExecutor(self._processes) as pool:
            waiting = {pool.submit(unless_stopped, task) for task in tasks}
            try:
                while waiting:
                    done, waiting = wait(waiting, _TICK_S, FIRST_EXCEPTION)
                    for future in done:
                        future.result()
                    self._on_tick(self._state)
            except BaseException:
                self._state.stop.set()
                raise

    def _run_group(self, placement: Placement) -> None:
        cell, environment = placement.group.environment, placement_environment(placement)
        if placement.found is None:
            worker = placed_worker(self._worker, placement, [])
            start = partial(self._starters.worker, environment)
            Supervisor(self._state, [placement], worker, start, self._lanes()).run()
            return
        cards = discovery.candidates(placement.found, cell.devices)
        with self._leases.lease(cards, cell.devices) as devices:
            mask = discovery.visibility(cell.vendor, devices)
            # Asked again, because a neighbour may have arrived since the run began.
            leased = discovery.discover(cell.vendor, os.environ | mask)
            worker = placed_worker(self._worker, placement, leased.cards)
            fresh = partial(fresh_pytest, environment | mask | self._limits)
            Supervisor(self._state, [placement], worker, fresh, leased=leased).run()

    def _lanes(self) -> int:
        """Unasked, a quick run has one, so that which cases share a process is always the same."""
        if self._state.options.processes or self._worker.depth != "quick":
            return self._processes // len(self._runnable)
        return 1


def _likely_length(placement: Placement) -> tuple[bool, int]:
    """The long tests run on Linux alone."""
    return placement.group.environment.platform == "linux", len(placement.cells)
