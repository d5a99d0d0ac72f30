// Queueing copies and fills whose arguments have been checked. Neither blocks the host.
#pragma once

#include "tasks.h"

namespace vramlab {

Point enqueue_task(Stream& stream, std::unique_ptr<Task> task);

// With `is_awaited`, the caller waits for the copy before the program can touch its memory.
Point enqueue_copy(Stream& stream, const Region& to, const Region& from, const Site& site,
                   bool is_awaited = false);
void enqueue_fill(Stream& stream, const Region& to, uint64_t value, size_t element_bytes,
                  const char* operation, const Site& site);

}  // namespace vramlab
