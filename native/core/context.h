// Contexts, and each thread's current one. HIP's current device is that device's primary context.
#pragma once

#include "call.h"

namespace vramlab {

struct Stream;

struct Context {
  Handle handle = 0;
  int device = 0;
  bool is_primary = false;
  bool is_active = false;
  unsigned flags = 0;
  unsigned retains = 0;
  unsigned peers = 0;  // devices whose plain memory this context's kernels may touch
  Stream* default_stream = nullptr;
  std::vector<Stream*> blocking_streams;
};

Status current_context(Context** context);
int current_device();  // -1 if a CUDA thread has no context
Context& primary_context(int device);
inline bool can_be_peers(int device, int peer) {
  return device != peer && model_of(device).peer_access && model_of(peer).peer_access;
}

}  // namespace vramlab
