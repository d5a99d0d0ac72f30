"""Replaying a recorded job's allocations on any allocator target. See docs/oom.md."""
