"""A folder for each system under test. Its __init__.py declares TARGETS, and imports no adapter.

Repro scripts are cut from the adapters' source, so like the steps they keep to the standard
library, the binding and their subject. Only the reference's need not: its package is vramlab.
"""
