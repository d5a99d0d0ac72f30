"""The options that choose cells, which `run` and `plan` share."""

from typing import Annotated

from typer import Option

Vendors = Annotated[
    list[str] | None, Option("--vendor", metavar="cuda|rocm", help="Only this vendor. Repeatable.")
]
Virtual = Annotated[bool, Option("--virtual", help="Use virtual GPUs, whatever the machine has.")]
Hardware = Annotated[
    bool, Option("--hardware", help="Use the GPUs found, or stop if there is none.")
]
HipRuntimePath = Annotated[
    str | None,
    Option(
        "--hip-runtime",
        metavar="PATH",
        help="Run AMD's own HIP on the virtual GPUs: a libamdhip64, or a ROCm prefix.",
    ),
]
Targets = Annotated[
    list[str] | None,
    Option("--target", metavar="TARGET", help="Instead of the matrix's targets. Repeatable."),
]
MatrixName = Annotated[
    str, Option("--matrix", metavar="NAME|FILE", help="A shipped matrix such as full, or a file.")
]
Only = Annotated[
    list[str] | None,
    Option("--only", metavar="AXIS=VALUE", help="Only cells with this value. Repeatable."),
]
Require = Annotated[
    list[str] | None,
    Option(
        "--require",
        metavar="AXIS=VALUE",
        help="Exit 3 unless this can be run. On hardware, devices=N means at least N. Repeatable.",
    ),
]
