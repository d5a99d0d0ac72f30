// An event is a copy of its stream's clock.
#include <map>

#include "books.h"
#include "injection.h"
#include "stream.h"
#include "timeline.h"

namespace vramlab {
namespace {

struct Event {
  const Context* context = nullptr;
  unsigned flags = 0;
  Point point;  // in no stream until it is recorded, which counts as finished
  Clock clock;
  Nanoseconds recorded_at = 0;
  bool is_modelled = false;
};

struct Events : std::map<Handle, Event> {};

Status find_event(Handle handle, Event** event) {
  *event = lookup(state<Events>(), handle);
  return *event ? kSuccess : kInvalidHandle;
}

}  // namespace

void destroy_events_of(const Context& context) {
  Events& events = state<Events>();
  for (auto entry = events.begin(); entry != events.end();) {
    entry = entry->second.context == &context ? events.erase(entry) : std::next(entry);
  }
  ledger().events = events.size();
}

Status api::event_create(Handle* handle, unsigned flags) {
  VRAMLAB_ENTER();
  VRAMLAB_TRY(count_call(CallKind::event_create, kOutOfMemory));
  Context* context;
  VRAMLAB_TRY(current_context(&context));
  const unsigned fences = is_rocm() ? flags & 0xe000'0000 : 0;  // HIP takes one of three
  if (!handle || flags - fences > 0x7 || __builtin_popcount(fences) > 1) return kInvalidValue;
  if ((flags & kEventInterprocess) && !(flags & kEventDisableTiming)) return kInvalidValue;
  Event& event = state<Events>()[*handle = new_handle()];
  event.context = context;
  event.flags = flags;
  ++ledger().events;
  return kSuccess;
}

Status api::event_destroy(Handle handle) {
  VRAMLAB_ENTER();
  if (!state<Events>().erase(handle)) return kInvalidHandle;
  --ledger().events;
  return kSuccess;
}

Status api::event_record(Handle handle, Handle stream_handle, unsigned flags) {
  VRAMLAB_ENTER();
  VRAMLAB_TRY(count_call(CallKind::event_record, kInvalidHandle));
  Event* event;
  Stream* stream;
  VRAMLAB_TRY(find_event(handle, &event));
  VRAMLAB_TRY(find_stream(stream_handle, &stream));
  if (flags > 1) return kInvalidValue;
  if (event->context != stream->context) return kInvalidHandle;
  apply_implicit_waits(*stream);
  if (!in_the_way_of(*stream).has_run()) enqueue(*stream, Work());
  event->point = stream->end();
  event->clock = stream->clock;
  event->is_modelled = time_is_modelled();
  event->recorded_at = event->is_modelled ? modelled_start(*stream) : wall_time();
  return kSuccess;
}

Status api::stream_wait(Handle stream_handle, Handle handle, unsigned flags) {
  VRAMLAB_ENTER();
  Event* event;
  Stream* stream;
  VRAMLAB_TRY(find_event(handle, &event));
  VRAMLAB_TRY(find_stream(stream_handle, &stream));
  if (flags > 1) return kInvalidValue;
  make_wait(*stream, event->point, event->clock);
  return kSuccess;
}

Status api::event_query(Handle handle) {
  VRAMLAB_ENTER();
  Event* event;
  VRAMLAB_TRY(find_event(handle, &event));
  return poll(handle, event->point, event->clock);
}

Status api::event_synchronize(Handle handle) {
  VRAMLAB_ENTER();
  Event* event;
  VRAMLAB_TRY(find_event(handle, &event));
  return synchronize(event->clock);
}

// Modelled time, or else the host's between the two records. Neither measures a GPU.
Status api::event_elapsed(float* elapsed_ms, Handle start_handle, Handle end_handle) {
  VRAMLAB_ENTER();
  if (!elapsed_ms) return kInvalidValue;
  Event *start, *end;
  VRAMLAB_TRY(find_event(start_handle, &start));
  VRAMLAB_TRY(find_event(end_handle, &end));
  const bool is_timed = !((start->flags | end->flags) & kEventDisableTiming);
  if (!is_timed || !start->point.stream || !end->point.stream || start->context != end->context) {
    return kInvalidHandle;
  }
  if (start->is_modelled != end->is_modelled) return kInvalidHandle;
  VRAMLAB_TRY(poll(start_handle, start->point, start->clock));
  VRAMLAB_TRY(poll(end_handle, end->point, end->clock));
  *elapsed_ms = static_cast<int64_t>(end->recorded_at - start->recorded_at) / 1e6;
  return kSuccess;
}

}  // namespace vramlab
