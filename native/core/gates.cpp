#include "gates.h"

#include <map>

#include "export.h"
#include "graph/capture.h"
#include "hsa/runtime.h"
#include "timeline.h"

namespace vramlab {
namespace {

// A host that only looks may ask after thousands of objects, but after each just a few times.
constexpr unsigned kQuestionsThatMeanWaiting = 8;
// For one that waits without asking the same thing twice.
constexpr Nanoseconds kLongPatience = 2'000'000'000;

struct Gates {
  Tick newest = 0;
  Tick opened = 0;  // every gate up to here is
  Nanoseconds patience = 0;
  Nanoseconds renewed_at = 0;
  Nanoseconds first_asked_at = 0;  // since then, or 0
  std::map<Handle, unsigned> questions;
};

bool is_shut(const Work& work) { return work.gatekeeper && work.tick > state<Gates>().opened; }

void renew() {
  Gates& gates = state<Gates>();
  gates.renewed_at = wall_time();
  gates.first_asked_at = 0;
  forget_questions();
}

// The callback that a gate turns into when only time can tell whether the host is waiting.
void outlast_patience(void* stream) {
  const Lock lock;
  const Gates& gates = state<Gates>();
  const Nanoseconds reached_at = wall_time();  // gates in a row add up, as kernels would
  while (is_shut(static_cast<Stream*>(stream)->queue.front())) {
    const Nanoseconds waited = wall_time() - std::max(gates.renewed_at, reached_at);
    if (waited >= gates.patience) return;
    await_progress(gates.patience - waited);
  }
}

Status shut_gate(Handle handle, Nanoseconds patience) {
  VRAMLAB_ENTER();
  Stream* stream;
  VRAMLAB_TRY(find_stream_for_work(handle, &stream));
  if (stream->capture) return spoil_capture(*stream);
  Work gate;
  gate.gatekeeper = pthread_self();
  const Point point = enqueue(*stream, std::move(gate));
  state<Gates>().newest = point.tick;
  state<Gates>().patience = patience;
  renew();
  try_run(point);  // what is ahead of a kernel that has begun is over
  return kSuccess;
}

}  // namespace

bool pass_gate(Stream& stream, Need need) {
  Work& gate = stream.queue.front();
  if (!is_shut(gate)) return true;
  // While another thread waits, the one that shut the gate may still have a race to run.
  if (need == Need::awaited && pthread_equal(*gate.gatekeeper, pthread_self())) {
    gate.gatekeeper.reset();
    announce_progress();
    return true;
  }
  if (need >= Need::watched && !stream.is_in_callback) {
    gate.callback = {outlast_patience, nullptr, 0, &stream};
    start_callback(stream);
  }
  return false;
}

bool is_waiting_by_asking(Handle object) {
  Gates& gates = state<Gates>();
  if (gates.opened == gates.newest) return false;
  const Nanoseconds now = wall_time();
  if (!gates.first_asked_at) gates.first_asked_at = now;
  const bool insists = ++gates.questions[object] >= kQuestionsThatMeanWaiting;
  return now - gates.first_asked_at >=
         (insists ? gates.patience : std::max(gates.patience, kLongPatience));
}

void forget_questions() { state<Gates>().questions.clear(); }

}  // namespace vramlab

int vramlab_gate(void* stream, uint64_t patience_ns) {
  using namespace vramlab;
  return on_stream(stream, [&](Handle handle) { return shut_gate(handle, patience_ns); });
}

void vramlab_renew_gates() {
  const vramlab::Lock lock;
  vramlab::renew();
}

void vramlab_open_gates() {
  using namespace vramlab;
  const Lock lock;
  state<Gates>().opened = state<Gates>().newest;
  announce_progress();
}
