"""Running what a pack holds, before anything is claimed of it."""
