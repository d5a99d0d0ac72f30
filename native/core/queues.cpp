// Hardware queues: see stream.h.
//
// No shipped machine has any, since which streams share one depends on all that the process has
// created. Later HIP releases can also move a stream between queues, which is not modelled.
#include <map>

#include "stream.h"

namespace vramlab {
namespace {

// By device and priority: HIP gives each priority a set of its own.
struct HardwareQueues : std::map<std::pair<int, int>, std::vector<HardwareQueue>> {};

}  // namespace

void join_hardware_queue(Stream& stream) {
  // AMD's own HIP shares its queues itself.
  if (!machine().hardware_queues || stream.role == Stream::Role::queue) return;
  auto& queues = state<HardwareQueues>()[{stream.context->device, stream.priority}];
  queues.resize(machine().hardware_queues);
  const auto has_fewer = [](auto& one, auto& other) { return one.streams < other.streams; };
  stream.hardware_queue = &*std::min_element(queues.begin(), queues.end(), has_fewer);
  ++stream.hardware_queue->streams;
}

void leave_hardware_queue(Stream& stream) {
  if (stream.hardware_queue) --stream.hardware_queue->streams;
}

Point in_the_way_of(const Stream& stream) {
  if (!stream.hardware_queue) return {};
  const Point last = stream.hardware_queue->last;
  return last.stream == &stream ? Point() : last;
}

}  // namespace vramlab
