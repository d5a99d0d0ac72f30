"""Sound targets, written against docs/targets.md alone. Nothing here imports vramlab.

Each follows the idea of a shipped design, not its code or its constants. A failure on one is a bug
in the suite. A lower-case factory gives every case the same instance. From tests/gallery:

    vramlab run --virtual --target designs.buddy:Buddy
"""
