"""What a test can do, written once. The suite runs this code, and repro scripts are cut from it.

It therefore keeps to the standard library of Python 3.9, and to what repro/write/extraction.py can
follow. Whatever only a process that runs many cases needs is in the harness.
"""
