def command() -> None:
    """Show what this machine has, and what can run on it."""
    from vramlab.results.terminal import make_console
    from vramlab.runner.plan.listing import doctor_lines

    make_console().print("\n".join(doctor_lines()))
