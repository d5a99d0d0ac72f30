"""Sequences that nobody thought of. A failure is shrunk, and stored as steps that replay."""

import pytest

pytestmark = pytest.mark.time_limit(600)


@pytest.fixture
def explore(new_lab, worker, effort):
    from vramlab.harness import generated  # Hypothesis is slow to import

    def run(kind):
        new_lab().start()  # to learn what its calls cost
        is_quick = worker.depth == "quick"
        examples, length = (effort(8), 20) if is_quick else (effort(16), 50)
        generated.explore(kind, new_lab, worker.seed, examples, length=length)

    return run


@pytest.mark.allocator
@pytest.mark.only(platform="linux")
@pytest.mark.axes("current_device")
def test_generated_allocator_sequences(explore):
    """Any order of allocating, freeing, queueing, switching and trimming keeps every promise."""
    explore("allocator")


@pytest.mark.offloader
@pytest.mark.only(platform="linux")
@pytest.mark.axes("current_device")
def test_generated_offloader_sequences(explore):
    """Any order of loading, running, interrupting, trimming and unloading gives right weights."""
    explore("offloader")


@pytest.mark.offloader
@pytest.mark.depth("full")
@pytest.mark.only(platform="wsl")
def test_generated_sequences_short_of_pinned_memory(explore):
    """The same holds while pinned memory runs out and comes back."""
    explore("offloader")
