"""How each program says that it has run out of memory."""

from vramlab.diagnose.explain.wordings import frameworks, host, mentions, pytorch, runtimes

# Where two match the same words, the one that starts first wins, and then the one listed first.
WORDINGS = (
    *pytorch.WORDINGS,
    *frameworks.WORDINGS,
    *runtimes.WORDINGS,
    *host.WORDINGS,
    *mentions.WORDINGS,
)
