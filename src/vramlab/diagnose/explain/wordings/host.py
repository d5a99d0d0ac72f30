"""The ways in which a host says that its own memory has run out."""

from vramlab.diagnose.explain.failure import Clue
from vramlab.diagnose.explain.wordings.wording import Wording

WORDINGS = (
    Wording(
        "Windows",
        "The paging file is too small",
        "os error 1455",
        "WinError 1455",
        clue=Clue.HOST,
        note="Windows has reached its commit limit: RAM plus the paging file.",
        remedy="Enlarge the paging file, or let Windows manage it on a drive that has room.",
    ),
    Wording(
        "PyTorch's data loader",
        "workers are out of shared memory",
        "might be caused by insufficient shared memory (shm)",
        clue=Clue.HOST,
        verdict="host-memory",
        note="Workers pass their batches through /dev/shm, which is small in a container.",
        remedy="Enlarge /dev/shm (Docker: --shm-size or --ipc=host), or use fewer workers.",
    ),
    Wording("NumPy", "Unable to allocate {requested} for an array", clue=Clue.HOST),
    Wording(
        "the kernel's OOM killer",
        "out of memory: <Killed|Kill> process",
        "Detected {count:int} oom<-|_>kill event",
        "<Reason: |reason=|status: >OOMKilled",
        clue=Clue.HOST,
    ),
    Wording(
        "the host's allocator",
        "[Errno 12] Cannot allocate memory",
        "Cannot allocate memory (os error 12)",
        "<what():|Error:> std::bad_alloc<\n|\r>",
        "Error: bad allocation",
        "memory allocation of {requested} failed",
        "killed due to the node running low on memory",
        "<1|2|3|4|5|6|7|8|9> Workers (tasks / actors) killed due to memory pressure",
        "<\n|\r>MemoryError<:|><\n|\r>",
        clue=Clue.HOST,
    ),
    Wording(
        "the operating system",
        "is killed by signal: Killed",
        "<\n|\r>Killed<\n|\r>",
        ": line {script_line:int}: {pid:int} Killed",
        # As torchrun, DeepSpeed, subprocess, multiprocessing and Ollama report it.
        "failed (exitcode: -9)",
        "Signal 9 (SIGKILL) received",
        "exits with return code = -9",
        "died with <Signals.SIGKILL",
        "terminated with signal SIGKILL",
        "terminated: signal: killed",
        clue=Clue.KILLED,
        note="A bare kill is how Linux ends a process when host memory runs out, but anyone may "
        "have sent it. `dmesg` names the OOM killer if it was that.",
        weak=True,
    ),
)
