"""A pack's files: the issue, the environment and the logs, all redacted."""
