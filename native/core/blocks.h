// Every piece of memory that the driver knows, by address.
#pragma once

#include <map>

#include "findings.h"

namespace vramlab {

struct Block {
  enum class Kind { plain, pooled, mapped, pinned, registered };

  Range range;
  Kind kind;
  int device;
  Context* context;  // none for pooled and mapped memory
  std::string site;
  uint64_t id = 0;
  Handle source = 0;                // the pool, or the physical allocation
  unsigned flags = 0;               // as given for host memory
  unsigned readers = 0;             // devices that may read a mapping
  unsigned writers = 0;             // and write it
  unsigned extra_holds = 0;         // HIP lets one range be registered again
  bool is_freed = false;            // freed on a stream that may not have got that far
  bool is_in_system_calls = false;  // see check/guards.cpp

  bool is_on_host() const { return kind >= Kind::pinned; }
};

using Blocks = std::map<Address, Block>;

Blocks& blocks();
Block& add_block(Range range, Block::Kind kind, int device, Context* context, const Site& site);
// Also forgets the accesses to it.
void remove_block(const Block& block);
Block* block_at(Address address);  // freed ones too
Block* live_block_at(Address address);
bool has_blocks_in(Range range);

// Whether `range` lies in one block, or in a run of adjacent mappings or CUDA registrations.
bool is_backed(Range range);
bool is_driver_address(Address address);

// The latest frees are remembered, to be named when something touches that memory.
void remember_free(Range range, SharedOrigin origin);
// Report work that touches freed or unmapped memory, and fault the device where hardware would.
void report_stale_access(const Origin& origin, Range range);

// allocate.cpp

void release_plain_block(const Block& block);
void free_blocks_of(const Context& context);
// The block that a free of this address means, by the vendor's rules.
Block* block_to_free(Address address);
Status free_block(Block& block, Stream* stream, const Site& site);  // no stream for a plain free
bool is_in_shared_granule(Address address);

// host.cpp

void release_host_block(const Block& block);
Status free_host_block(Block& block, const char* operation, const Site& site);

}  // namespace vramlab
