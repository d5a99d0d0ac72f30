"""The gallery's libraries, each with one mistake: all are caught."""

CELL = {"vendor": "cuda", "devices": 2, "platform": "linux", "current_device": "other"}
CELL |= {"pinned": True, "async_copies": True}

CAUGHT_BY = {
    "class_too_small": "test_every_size_is_served_whole",
    "misaligns_medium_sizes": "test_every_size_is_served_whole",
    "cuts_size_at_free": "test_huge_blocks_are_whole_and_reused",
    "huge_on_current_device": "test_huge_blocks_are_whole_and_reused",
    "last_device_leaks": "test_device_memory_does_not_grow",
    "loses_one_in_a_thousand": "test_device_memory_does_not_grow",
    "slab_loses_one_in_a_hundred": "test_device_memory_does_not_grow",
    "leaks_on_the_host": "test_host_memory_does_not_grow",
    "forgets_busy_blocks": "test_blocks_freed_while_busy_come_back",
    "repeats_a_block_once": "test_host_memory_does_not_grow",  # which does not look for it
    "counter_wraps": "test_a_long_run_changes_nothing",
    "ignores_streams_after_oom": "test_a_refusal_changes_nothing_afterwards",
    "retry_changes_device": "test_idle_memory_is_used_before_refusing",
    "never_releases": "test_idle_memory_is_used_before_refusing",
    "flush_forgets_to_free": "test_repeated_refusals_lose_nothing",
    "remembers_device_across_threads": "test_a_thread_new_to_the_gpu_can_allocate",
    "slab_merges_across_streams": "test_a_busy_block_is_not_given_to_another_stream",
    "keeps_first_event": "test_a_block_that_changed_streams_follows_its_new_one",
    "arena_waits_only_once": "test_a_block_that_changed_streams_follows_its_new_one",
    "flush_spares_other_streams": "test_idle_memory_is_used_before_refusing",
}
CAUGHT_EXACTLY_BY = {
    "failed_map_keeps_memory": "test_a_fault_while_allocating_does_no_harm",
    "leaks_event_across_streams": "test_driver_objects_do_not_pile_up",
    "flush_leaks_events": "test_refusals_leave_no_driver_objects",
    "refusal_keeps_its_range": "test_refusals_leave_no_driver_objects",
}


def test_each_flaw_is_caught(trials, library):
    """By hardware's means alone, unless it is listed as needing more."""
    asked = {
        trials.Trial(library("cuda", flaw), test, exact)
        for exact, flaws in ((False, CAUGHT_BY), (True, CAUGHT_EXACTLY_BY))
        for flaw, test in flaws.items()
    }
    verdicts = trials.judge(dict.fromkeys(asked, CELL))
    assert not [trial for trial in asked if "expected" not in verdicts[trial].message]
