"""From a log or a recording to a verdict on each out-of-memory failure in it."""
