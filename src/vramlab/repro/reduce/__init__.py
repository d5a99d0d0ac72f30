"""Whose fault a failure is, the fewest steps that show it, and the nearest variant that passes."""
