// What memory costs, and what happens to it.
#include <sys/mman.h>

#include "harness.h"

static Address new_range(size_t size_bytes) {
  Address address;
  OK(api::reserve(&address, size_bytes, 0, 0, 0));
  return address;
}

static Handle hoarding_pool() {
  Handle pool;
  const uint64_t everything = UINT64_MAX;
  OK(api::pool_default(&pool, 0));
  OK(api::pool_set(pool, kPoolReleaseThreshold, &everything));
  return pool;
}

static size_t padding_chunk_bytes() { return on_rocm ? 32 * MiB : 0; }

TEST(small_blocks_share_a_granule_and_large_ones_are_rounded) {
  boot();
  const Address first = device_block(1), second = device_block(MiB);
  EQUAL(books().device_bytes[0], 2 * MiB);
  const Address large = device_block(2 * MiB + 1);
  EQUAL(books().device_bytes[0], 6 * MiB);
  use_device(1);
  for (const Address address : {first, second, large}) OK(api::deallocate(address));
  EQUAL(books().device_bytes[0], 0);
  EQUAL(books().peak_device_bytes[0], 6 * MiB);
  EQUAL(api::deallocate(large), kInvalidValue);
}

TEST(a_card_holds_its_memory_less_its_context) {
  boot();
  Address address;
  EQUAL(api::allocate(&address, GiB - 8 * MiB + 1), kOutOfMemory);
  EQUAL(api::allocate(&address, SIZE_MAX), kOutOfMemory);
  device_block(GiB - 8 * MiB);
  new_stream();
  pinned_block(GiB);
  OK(api::primary_reset(0));
  const vramlab_ledger after = books();
  EQUAL(after.device_bytes[0] + after.streams + after.contexts[0], 0);
  EQUAL(after.pinned_bytes, on_rocm ? GiB : 0);
}

TEST(windows_spills_and_limits_pinning) {
  boot("platform=windows");
  Address address;
  device_block(GiB - 8 * MiB);
  const Address spilled = device_block(256 * MiB);
  EQUAL(books().spilled_bytes[0], 256 * MiB);
  EQUAL(api::allocate(&address, 1), kOutOfMemory);
  OK(api::deallocate(spilled));
  EQUAL(books().spilled_bytes[0], 0);
  pinned_block(16 * MiB);
  EQUAL(api::host_allocate(&address, 1, 0), kOutOfMemory);
  EQUAL(api::host_register(address_of(&address), 8, 0), on_rocm ? kInvalidValue : kOutOfMemory);
}

TEST(a_plain_free_waits_for_work_on_its_own_device) {
  boot();
  const Address block = device_block(64), kept = device_block(64);
  OK(fill_on(new_stream(), block, 1, 32));
  const Handle stream = new_stream();
  OK(fill_on(stream, block + 32, 2, 32));
  OK(copy_on(stream, kept, block + 32, 32));
  use_device(1);
  OK(api::deallocate(block));
  EQUAL(bytes(kept)[0], 2);
}

TEST(freeing_pinned_memory_under_a_copy_is_reported_unless_the_vendor_waits) {
  boot();
  const Address host = pinned_block(64);
  OK(copy_on(new_stream(), device_block(64), host, 64));
  OK(api::host_deallocate(host));
  EQUAL(has(findings(), "free-under-pending-work: host free"), !on_rocm);
}

TEST(registered_memory_that_vanishes_does_not_crash_the_copy) {
  boot();
  const Address block = device_block(MiB);
  void* host = mmap(nullptr, MiB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  OK(api::host_register(address_of(host), MiB, 0));
  OK(copy_on(0, address_of(host), block, MiB));
  munmap(host, MiB);
  OK(api::context_synchronize(0));
  CHECK(has(findings(), "use-after-free"));
}

TEST(a_pool_reuses_memory_only_in_stream_order) {
  boot();
  const Handle first = new_stream(), second = new_stream();
  const Address block = pooled_block(64 * MiB, first);
  OK(api::deallocate_async(block, first));
  CHECK(pooled_block(64 * MiB, second) != block);
  EQUAL(books().device_bytes[0], 128 * MiB + padding_chunk_bytes());
  order(first, second);
  EQUAL(pooled_block(64 * MiB, second), block);
  OK(api::deallocate_async(block, second));
  pooled_block(40 * MiB, second);
  EQUAL(books().device_bytes[0], 128 * MiB + padding_chunk_bytes());
}

TEST(a_pool_gives_idle_memory_back_rather_than_fail) {
  boot();
  const Handle pool = hoarding_pool(), stream = new_stream();
  OK(api::deallocate_async(pooled_block(768 * MiB, stream), stream));
  OK(api::stream_synchronize(stream));
  EQUAL(books().device_bytes[0], 768 * MiB + padding_chunk_bytes());
  OK(api::deallocate(device_block(768 * MiB)));

  const Address block = pooled_block(768 * MiB, stream);
  Gate gate(stream);
  OK(api::deallocate_async(block, stream));
  const Handle other = new_stream();
  const Address successor = pooled_block(700 * MiB, other);
  for (int poll = 0; poll < 10; ++poll) EQUAL(api::stream_query(other), kNotReady);
  gate.open();
  OK(api::deallocate_async(successor, other));
  OK(api::context_synchronize(0));
  OK(api::pool_trim(pool, 0));
  EQUAL(books().device_bytes[0], 0);
}

TEST(an_async_free_must_follow_every_use) {
  boot();
  const Handle owner = new_stream(), user = new_stream();
  const Address block = pooled_block(MiB, owner);
  order(owner, user);
  OK(fill_on(user, block, 1, MiB));
  OK(api::deallocate_async(block, owner));
  CHECK(has(findings(), "free-under-pending-work: async free"));
  OK(kernel_on(owner, block, 8, VRAMLAB_READ));
  CHECK(has(findings(), "use-after-free: kernel"));
  EQUAL(api::deallocate_async(block, owner), kInvalidValue);
}

TEST(unmapping_under_pending_work_faults_for_good) {
  boot();
  const Address range = new_range(2 * MiB);
  map_for(0, range, 2 * MiB, new_physical(2 * MiB));
  OK(fill_on(0, range, 1, 64));
  OK(api::unmap(range, 2 * MiB));
  CHECK(has(findings(), "free-under-pending-work: unmap"));
  EQUAL(api::context_synchronize(0), kIllegalAddress);
  CHECK(has(findings(), "after unmap by the host"));
  Address address;
  EQUAL(api::allocate(&address, 1), kIllegalAddress);
}

TEST(a_kernel_needs_peer_access) {
  boot();
  const Address block = device_block(64);
  use_device(1);
  OK(api::set_peer_device(0, 0, true));
  OK(kernel_on(0, block, 64, VRAMLAB_READ));
  OK(api::set_peer_device(0, 0, false));
  EQUAL(kernel_on(0, block, 64, VRAMLAB_READ), kIllegalAddress);
  CHECK(has(findings(), "without that access"));
}

TEST(a_free_does_not_wait_for_another_device) {
  boot();
  const Address read = device_block(64), copied = device_block(64), filled = device_block(64);
  bytes(copied)[0] = 7;
  use_device(1);
  OK(api::set_peer_device(0, 0, true));
  const Address copy = device_block(64);
  OK(kernel_on(new_stream(), read, 64, VRAMLAB_READ));
  OK(api::deallocate(read));
  CHECK(has(findings(), "free-under-pending-work"));
  OK(copy_on(new_stream(), copy, copied, 64));
  OK(api::deallocate(copied));
  EQUAL(has(findings(), "free-under-pending-work"), !on_rocm);
  OK(fill_on(new_stream(), filled, 1, 64));
  OK(api::deallocate(filled));
  EQUAL(has(findings(), "free-under-pending-work"), !on_rocm);
  OK(api::context_synchronize(0));
  EQUAL(bytes(copy)[0], 7);
}

TEST(a_free_that_follows_another_devices_work_is_sound) {
  boot();
  const Address blocks[] = {device_block(64), device_block(64), device_block(64)};
  const Handle owners = new_stream();
  use_device(1);
  OK(api::set_peer_device(0, 0, true));
  const Handle stream = new_stream();
  OK(kernel_on(stream, blocks[0], 64, VRAMLAB_WRITE));
  OK(api::stream_synchronize(stream));
  OK(api::deallocate(blocks[0]));
  OK(kernel_on(stream, blocks[1], 64, VRAMLAB_WRITE));
  order(stream, owners);
  OK(api::deallocate(blocks[1]));
  OK(kernel_on(stream, blocks[2], 64, VRAMLAB_WRITE));
  OK(api::deallocate_async(blocks[2], stream));
}

TEST(contents_follow_their_handle) {
  boot();
  constexpr size_t kPage = 2 * MiB, kCount = 6;
  Address range = new_range(kCount * kPage);
  Handle physicals[kCount];
  for (size_t index = 0; index < kCount; ++index) {
    map_for(0, range + index * kPage, kPage, physicals[index] = new_physical(kPage));
    bytes(range + index * kPage)[index * 5000] = index + 1;
  }
  Random random{2};
  for (int round = 0; round < 30; ++round) {
    OK(api::unmap(range, kCount * kPage));
    if (round % 3 == 0) mprotect(bytes(range), kCount * kPage, PROT_NONE);
    if (round % 5 == 0) {
      OK(api::unreserve(range, kCount * kPage));
      range = new_range(kCount * kPage);
    }
    const size_t shift = random.below(kCount);
    for (size_t index = 0; index < kCount; ++index) {
      const Address page = range + (index + shift) % kCount * kPage;
      map_for(0, page, kPage, physicals[index]);
      for (size_t mark = 0; mark < kCount; ++mark) {
        EQUAL(bytes(page)[mark * 5000], mark == index ? index + 1 : 0);
      }
    }
  }
  for (const Handle physical : physicals) OK(api::release(physical));
  EQUAL(books().handles, kCount);
  OK(api::unmap(range, kCount * kPage));
  EQUAL(books().handles + books().device_bytes[0], 0);
}

TEST(two_mappings_of_one_handle_show_the_same_bytes) {
  boot();
  constexpr size_t kSize = 4 * MiB;
  const Address first = new_range(kSize), second = new_range(kSize);
  const Handle physical = new_physical(kSize);
  map_for(0, first, kSize, physical);
  bytes(first)[MiB] = 1;
  map_for(0, second, kSize, physical);
  EQUAL(bytes(second)[MiB], 1);
  bytes(second)[0] = 2;
  EQUAL(bytes(first)[0], 2);
  OK(fill_on(0, second, 0, 2 * MiB));
  OK(fill_on(0, first + 2 * MiB, 3, 2 * MiB));
  OK(api::context_synchronize(0));
  EQUAL(bytes(first)[MiB], 0);
  EQUAL(books().device_bytes[0], kSize);

  OK(api::release(physical));
  OK(api::unmap(first, kSize));
  map_for(0, first, kSize, new_physical(kSize));
  EQUAL(bytes(first)[3 * MiB], 0);
  bytes(first)[3 * MiB] = 4;
  EQUAL(bytes(second)[3 * MiB], 3);
  OK(api::unmap(second, kSize));
  EQUAL(books().device_bytes[0], kSize);
}

TEST(only_hips_own_calls_let_a_wrong_mapping_pass) {
  boot();
  const Address range = new_range(2 * MiB);
  const Handle physical = new_physical(2 * MiB);
  map_for(0, range, 2 * MiB, new_physical(2 * MiB));
  EQUAL(api::map(range, 2 * MiB, 0, physical, 0), kInvalidValue);
  EQUAL(api::deallocate(range), kInvalidValue);
  if (!on_rocm) return;
  OK(api::hip_map(range, 2 * MiB, 0, physical, 0));
  CHECK(has(findings(), "misuse: map"));
  EQUAL(books().mappings, 1);
  OK(static_cast<Status>(vramlab_inject("map", 1, 0, 0)));
  EQUAL(api::hip_map(new_range(2 * MiB), 2 * MiB, 0, physical, 0), kOutOfMemory);
}

TEST(hip_faults_on_a_fill_that_runs_past_the_mappings) {
  boot();
  const Address range = new_range(4 * MiB);
  map_for(0, range, 2 * MiB, new_physical(2 * MiB));
  EQUAL(fill_on(0, range, 1, 3 * MiB), on_rocm ? kSuccess : kInvalidValue);
  EQUAL(api::context_synchronize(0), on_rocm ? kIllegalAddress : kSuccess);
  EQUAL(has(findings(), "misuse: memset"), on_rocm);
  EQUAL(bytes(range)[2 * MiB], 0);
}

TEST(overlapping_registrations_leave_the_books_clear) {
  boot();
  if (!on_rocm) return;
  void* pages = mmap(nullptr, 4 * MiB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  Random random{3};
  for (int round = 0; round < 400; ++round) {
    const Address start = address_of(pages) + random.below(8) * 256 * KiB;
    if (random.below(2)) {
      OK(api::hip_host_register(start, (1 + random.below(8)) * 200 * KiB, 0));
    } else {
      api::hip_host_unregister(start);
    }
  }
  for (int place = 0; place < 8; ++place) {
    api::hip_host_unregister(address_of(pages) + place * 256 * KiB);
  }
  CHECK(has(findings(), "misuse: register"));
  EQUAL(books().pinned_bytes + books().allocations, 0);
}

TEST(eight_full_size_cards_take_more_pages_than_linux_has_mappings) {
  boot("devices=8;memory=206158430208");
  constexpr size_t kPage = 2 * MiB, kPagesEach = kIsSanitized ? 500 : 12'500;
  const uint64_t before = resident_bytes();
  for (int device = 0; device < 8; ++device) {
    use_device(device);
    if (!kIsSanitized) device_block(160 * GiB);
    const Address range = new_range(2 * kPagesEach * kPage);
    for (size_t page = 0; page < kPagesEach; ++page) {
      map_for(device, range + 2 * page * kPage, kPage, new_physical(kPage, device));
    }
  }
  EQUAL(books().mappings, 8 * kPagesEach);
  CHECK(kIsSanitized || resident_bytes() < before + 64 * MiB);
}

TEST(freed_pages_go_back_to_the_host) {
  boot();
  const Address block = device_block(32 * MiB);
  memset(bytes(block), 1, 32 * MiB);
  const uint64_t before = resident_bytes();
  OK(api::deallocate(block));
  EQUAL(bytes(block)[MiB], 0);
  CHECK(kIsSanitized || resident_bytes() < before - 24 * MiB);
}
