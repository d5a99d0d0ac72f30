"""From a failed case to a pack. investigation.py leads through the stages, one to a folder."""
