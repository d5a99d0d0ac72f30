// An arena that takes all its memory at once, and says how much.
#include "arena.h"

constexpr size_t kCapacityBytes = 6 * GiB;

extern "C" const size_t vramlab_capacity_bytes = kCapacityBytes;
extern "C" const int vramlab_keeps_memory = 1;

LIBRARY(fixed_arena, Arena<kCapacityBytes>)

LIBRARY(arena_waits_only_once, Arena<kCapacityBytes, arena_waits_only_once>)
