"""An application's own remarks, which count only in a log that has nothing better."""

from vramlab.diagnose.explain.wordings.wording import APPLICATION, Wording

WORDINGS = (
    Wording(
        "ComfyUI",
        "Ran out of memory when regular...retrying with tiled",
        note="This is a warning: ComfyUI goes on in tiles, which is slower.",
        remedy="Use the tiled VAE node from the start.",
        weak=True,
    ),
    Wording(
        APPLICATION,
        "<CUDA|HIP|XPU|GPU> out of memory<.|\n|\r|\"|'|:>",
        "<Error:|Exception:> <CUDA |HIP |GPU |>out of memory",
        "<torch.|cuda.|memory.>OutOfMemoryError<: |\n|\r>",
        "Got an OOM",
        weak=True,
    ),
)
