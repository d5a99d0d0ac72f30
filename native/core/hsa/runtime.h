// What the rest of the core must know when AMD's own HIP runs above it.
#pragma once

#include "../call.h"
#include "api.h"

namespace vramlab {

api::StreamBridge stream_bridge();  // none under any other front end
inline bool is_beneath_hip() { return stream_bridge(); }

// HIP gives memory back from its handlers, so a reading waits for those that are due.
void await_handlers();

// Call `action` with the core's name for one of the program's streams. Not under the lock.
template <class Action>
int on_stream(void* stream, Action action) {
  if (!is_beneath_hip()) return action(reinterpret_cast<Handle>(stream));
  const auto call = [](Handle queue, void* data) -> int {
    return (*static_cast<Action*>(data))(queue);
  };
  return stream_bridge()(stream, call, &action);
}

}  // namespace vramlab
