"""For whoever is stuck on an OOM: reading logs, recording a program, and replaying its traces."""
