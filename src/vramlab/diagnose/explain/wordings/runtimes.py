"""The errors of GPU runtimes and math libraries, as their callers print them."""

from vramlab.diagnose.explain.failure import Clue
from vramlab.diagnose.explain.wordings.wording import DRIVER, LIBRARY, Wording

WORDINGS = (
    Wording(
        DRIVER,
        "Error out of memory at line...pythonInterface",
        clue=Clue.DRIVER_CALL,
        remedy="bitsandbytes asked for managed memory, which only its paged optimisers use and "
        "which is limited under Windows and WSL. Choose an optimiser that is not paged.",
    ),
    Wording(
        DRIVER,
        "<CUDA|HIP|ROCm> <driver |runtime |>error<:|: :| :> out of memory",
        "<CUDA|HIP> <runtime error|error|failure|failed with error>< | (|: |>2<)|> <:|at|>..."
        "out of memory",
        "<CUDA failed with error|Malloc failed:|Cuda failure|Cuda failure 2> <'|>out of memory",
        "Triton Error [<CUDA|HIP>]:...out of memory",
        "<CUDA|HIP>_ERROR_OUT_OF_MEMORY",
        "<cuda|hip>ErrorMemoryAllocation",
        "hipErrorOutOfMemory",
        "HSA_STATUS_ERROR_OUT_OF_RESOURCES",
        "ErrorOutOfDeviceMemory",
        "Cuda Runtime (out of memory)",
        "error=2 : out of memory",
        "cudaSuccess (2 vs. 0) out of memory",
        "Error out of memory at line",
        "out_of_memory: <CUDA error|RMM failure>",
        "GPUassert: out of memory",
        "Error: bad allocation: cudaErrorMemoryAllocation",
        "Gpu API call) out of memory",
        "kIOGPUCommandBufferCallbackErrorOutOfMemory",
        "<UR|ZE>_RESULT_ERROR_OUT_OF_DEVICE_MEMORY",
        "CL_MEM_OBJECT_ALLOCATION_FAILURE",
        "Failed to CUDA calloc <async |>{requested}",
        details=(
            "current device: {device:int}",
            "(failed to allocate {requested})",
            "amount of GPU memory ({requested})",
        ),
        clue=Clue.DRIVER_CALL,
    ),
    Wording(
        LIBRARY,
        "<CUBLAS|CUDNN|CUSPARSE|CUSOLVER|HIPBLAS|HIPSPARSE>_STATUS_ALLOC_FAILED",
        "<CUFFT|HIPFFT>_ALLOC_FAILED",
        "_DEVICE_ALLOCATION_FAILED",
        "miopenStatusAllocFailed",
        "rocblas_status_memory_error",
        clue=Clue.DRIVER_CALL,
        note="Libraries allocate handles and workspaces from the driver, so they cannot use what "
        "a framework's allocator has cached.",
    ),
)
