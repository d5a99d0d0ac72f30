// What a machine file can switch on: chunks, the cost of streams, and hardware queues.
#include <vector>

#include "harness.h"

static size_t used_bytes() {
  size_t free_bytes, total_bytes;
  OK(api::memory_info(&free_bytes, &total_bytes));
  return total_bytes - free_bytes - 8 * MiB;  // without the context
}

static Handle recorded_on(Handle stream) {
  const Handle event = new_event();
  OK(api::event_record(event, stream, 0));
  return event;
}

static bool completes(Handle event) {
  for (int poll = 0; poll < 20; ++poll) {
    if (api::event_query(event) == kSuccess) return true;
  }
  return false;
}

TEST(a_chunk_counts_whole_and_returns_only_when_empty) {
  boot("chunk=67108864");
  const Address tiny = device_block(512), largest = device_block(4 * MiB - 1);
  EQUAL(used_bytes(), 64 * MiB);
  EQUAL(api::smi_used_bytes(1), 72 * MiB);
  EQUAL(books().device_bytes[0], 6 * MiB);
  EQUAL(books().chunk_spare_bytes[0], 58 * MiB);
  const Address whole = device_block(4 * MiB);
  EQUAL(used_bytes(), 68 * MiB);
  OK(api::deallocate(whole));
  bytes(largest)[0] = 1;
  OK(api::deallocate(largest));
  EQUAL(used_bytes(), 64 * MiB);
  EQUAL(device_block(3 * MiB), largest);
  EQUAL(bytes(largest)[0], 0);
  OK(api::deallocate(largest));
  OK(kernel_on(0, largest, 1, VRAMLAB_READ));  // the chunk is still mapped
  CHECK(has(findings(), "use-after-free"));
  OK(api::deallocate(tiny));
  EQUAL(used_bytes() + books().chunk_spare_bytes[0], 0);
}

TEST(used_memory_is_blocks_and_spare_chunks) {
  boot("chunk=6291456");
  Random random{7};
  std::vector<Address> live(40);
  for (int step = 0; step < 3000; ++step) {
    Address& slot = live[random.below(live.size())];
    OK(api::deallocate(slot));
    slot = random.below(3) ? device_block(1 + random.below(5 * MiB)) : 0;
    EQUAL(used_bytes(), books().device_bytes[0] + books().chunk_spare_bytes[0]);
  }
  for (const Address address : live) OK(api::deallocate(address));
  EQUAL(used_bytes(), 0);
}

TEST(a_block_is_allocated_alone_where_no_chunk_fits) {
  boot("chunk=67108864");
  const Address ballast = device_block(GiB - 12 * MiB), alone = device_block(3 * MiB);
  EQUAL(books().chunk_spare_bytes[0], 0);
  Address refused;
  EQUAL(api::allocate(&refused, 512), kOutOfMemory);
  OK(api::deallocate(alone));
  OK(api::deallocate(ballast));
  EQUAL(used_bytes(), 0);
}

TEST(a_stream_costs_memory_until_it_is_destroyed) {
  boot("stream_cost=3145728");
  const Handle first = new_stream();
  EQUAL(used_bytes(), 3 * MiB);
  EQUAL(books().stream_bytes[0], 3 * MiB);
  EQUAL(books().device_bytes[0] + books().stream_bytes[1], 0);
  device_block(GiB - 12 * MiB);
  Handle second;
  EQUAL(api::stream_create(&second, 0, 0), kOutOfMemory);
  OK(api::stream_destroy(first));
  OK(api::stream_create(&second, 0, 0));
  OK(api::primary_reset(0));
  EQUAL(books().stream_bytes[0], 0);
}

TEST(a_stream_spills_where_the_platform_does) {
  boot("stream_cost=3145728;platform=windows");
  device_block(GiB - 8 * MiB);
  new_stream();
  EQUAL(books().spilled_bytes[0], 3 * MiB);
}

TEST(a_blocked_callback_holds_up_its_hardware_queue) {
  boot("hardware_queues=2");
  const Handle gated = new_stream(), beside_null = new_stream(), sharing = new_stream();
  Handle urgent;
  OK(api::stream_create(&urgent, kStreamNonBlocking, -1));
  const Address block = device_block(KiB);
  const Handle before = recorded_on(sharing);
  static Gate gate(gated);
  const Handle behind = recorded_on(sharing);
  OK(fill_on(sharing, block, 1, KiB));
  const Handle filled = recorded_on(sharing);
  CHECK(completes(before) && completes(recorded_on(beside_null)) && completes(recorded_on(urgent)));
  CHECK(!completes(behind) && !completes(filled) && bytes(block)[0] == 0);
  OK(api::stream_destroy(beside_null));
  CHECK(completes(recorded_on(new_stream())));
  gate.open();
  OK(api::event_synchronize(filled));
  CHECK(completes(behind) && bytes(block)[0] == 1);
}

TEST(sharing_a_hardware_queue_orders_nothing) {
  boot("hardware_queues=1");
  const Handle first = new_stream(), second = new_stream();
  const Address block = device_block(KiB);
  OK(fill_on(first, block, 1, KiB));
  OK(api::event_synchronize(recorded_on(second)));
  EQUAL(bytes(block)[0], 1);
  OK(kernel_on(second, block, KiB, VRAMLAB_READ));
  CHECK(has(findings(), "race"));
}
