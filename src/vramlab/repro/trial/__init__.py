"""The case's GPUs, and replays of its steps in fresh processes."""
