"""The `vramlab` command. Each module in `commands` is one subcommand."""

import importlib
import io
import pkgutil
import sys
from typing import Annotated

import typer

from vramlab.cli import commands
from vramlab.errors import CommandError


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"vramlab {version('vramlab')}")
        raise typer.Exit


_VERSION = typer.Option(
    "--version", callback=_print_version, is_eager=True, help="Print the version, and exit."
)


def _overview(_version: Annotated[bool, _VERSION] = False) -> None:
    """Test GPU allocators and offloaders on CUDA and ROCm, with or without a GPU."""


def build_app() -> typer.Typer:
    app = typer.Typer(
        callback=_overview,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for found in pkgutil.iter_modules(commands.__path__):
        module = importlib.import_module(f"{commands.__name__}.{found.name}")
        settings = getattr(module, "CONTEXT_SETTINGS", None)
        app.command(found.name, context_settings=settings)(module.command)
    return app


def main() -> None:
    # A legacy Windows code page must not turn a report into a traceback.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        build_app()(prog_name="vramlab")
    except CommandError as error:
        print(f"vramlab: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
