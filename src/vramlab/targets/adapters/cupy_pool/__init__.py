"""CuPy, in whichever of its builds is installed.

Its `MemoryAsyncPool` is no target, because CuPy refuses to make one on ROCm. The ROCm wheel needs
librocfft and libroctracer64 to be imported. Virtual machines have stand-ins for them, which are
left out if the real ones are on LD_LIBRARY_PATH, in the loader's cache or under ROCM_PATH.
"""

from vramlab.targets.spec import TargetSpec, installed_version

_VENDORS = {
    "cupy-rocm-7-0": "rocm",
    "cupy-rocm-7-1": "rocm",
    "cupy-rocm-7-14": "rocm",
    "cupy-cuda13x": "cuda",
    "cupy-cuda12x": "cuda",
    "cupy": None,  # from source, for either
}
_BUILD = next(filter(installed_version, _VENDORS), "cupy-rocm-7-0")

TARGETS = [
    TargetSpec(
        "cupy",
        "allocator",
        ".pool:Pool",
        (_BUILD,),
        built_for=_VENDORS[_BUILD],
        has_static_cuda_runtime=True,
        installing="pip install cupy-rocm-7-0, or for CUDA cupy-cuda13x or cupy-cuda12x instead",
    )
]
