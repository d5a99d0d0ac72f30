"""Sound targets, written against docs/targets.md alone. Nothing here imports vramlab."""
