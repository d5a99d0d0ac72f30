"""Recorded steps as programs, in Python and in C."""
