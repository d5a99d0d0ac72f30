"""`vramlab survey`: what a machine's driver answers, and where the virtual one differs from it."""
