"""The layer that a failure is in, the fewest steps that show it, and a variant that passes."""
