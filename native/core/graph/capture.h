// Streams that record their work into a graph, and the calls that are illegal meanwhile. Most
// illegal calls also spoil the capture, which can then only be ended.
//
// Beyond what CUDA's guide names, it is assumed that a capture forbids allocating and freeing
// device or pinned memory, and asking after or waiting for any stream or event. It may wait for
// uncaptured work that the host has seen end. An event of a capture that has ended gives 1.
#pragma once

#include "graph.h"

namespace vramlab {

// Where in a capture an event was recorded.
struct CapturedPlace {
  uint64_t capture = 0;  // none if it was recorded in the ordinary way
  std::vector<Handle> frontier;
};

// As find_stream, for a call that queues work on it, or captures it if `capture` is set.
Status find_stream_for_work(Handle handle, Stream** stream);
Status capture_node(Stream& stream, NodeType type, const Site& site, Replay replay,
                    std::shared_ptr<GraphAllocation> allocation = nullptr);
const Graph& graph_captured_by(const Stream& stream);
bool is_being_captured(const Graph& graph);
void leave_capture(Stream& stream);  // which is being closed

CapturedPlace captured_place_of(const Stream& stream);
Status wait_for_captured(Stream& stream, const CapturedPlace& place);

// Each of these gives the error, and spoils what it concerns.
Status spoil_capture(Stream& stream, Status error = kCaptureUnsupported);
Status check_not_captured(const CapturedPlace& place);
Status check_nothing_captures_in(const Context& context);
// For a call that no replay would repeat, by the rules of the capture modes.
Status check_unsafe_call();

}  // namespace vramlab
