import sys

# -m puts the current folder first, where a user's random.py would stand in for Python's.
if not sys.flags.safe_path and __spec__:
    del sys.path[0]

from vramlab.cli import main

main()
