#include "refusals.h"

#include <string.h>

#include <tuple>

#include "../books.h"

namespace vramlab {
namespace {

constexpr size_t kRefusalLimit = 1000;

// Calls whose failure is an answer, by part of their names.
constexpr const char* kQuestions[] = {
    "Init",           "DeviceCount",     "GetDeviceCount", "CtxGetDevice",
    "PointerGetAttr", "GetAddressRange", "HostGet",        "RetainAllocationHandle",
    "GetError",       "DeviceGetAttr",   "GetByPCIBusId",  "GetDriverEntryPoint"};
// Results that are no mistake of this call. A device fault has a finding of its own.
constexpr Status kAnswers[] = {kNotReady,           kNoDevice,       kDeinitialized,
                               kPeerAlreadyEnabled, kPeerNotEnabled, kIllegalAddress};

// How often each function gave each code at each site, unnoticed.
struct Refusals : std::map<std::tuple<std::string, Status, std::string>, uint64_t> {};

// A thread's latest refusals, while they are the same.
struct Streak {
  uint64_t* unnoticed;
  const char* site;
  uint64_t length;
  Status status;
  bool is_about_host, has_made_room;
};

thread_local Streak streak{};

void excuse(uint64_t count) {
  *streak.unnoticed -= count;
  streak = {};
}

std::string python_line_of(const std::string& site) { return site.substr(0, site.find(", in ")); }

bool is_worth_noting(const api::Caller& caller, api::Layer layer) {
  const std::string function = caller.function;
  // Under a call to the runtime, the driver's result may be neither the last nor the program's.
  const bool is_inner = layer == api::Layer::driver && function.rfind("cuda", 0) == 0;
  if (is_inner || function.rfind("vramlab", 0) == 0 || is_pytorchs(caller.site)) return false;
  return std::none_of(std::begin(kQuestions), std::end(kQuestions),
                      [&](const char* part) { return strstr(caller.function, part); });
}

const char* meaning_of(Status status) {
  switch (status) {
    case kInvalidValue:
      return " (invalid value)";
    case kOutOfMemory:
      return " (out of memory)";
    case kNotInitialized:
      return " (not initialised, or inherited through fork)";
    case kInvalidDevice:
      return " (invalid device)";
    case kInvalidContext:
      return " (invalid context)";
    case kInvalidHandle:
      return " (invalid handle)";
    case kNotSupported:
      return " (not supported by this virtual GPU)";
    default:
      return "";
  }
}

}  // namespace

void api::note_refusal(Status status, Layer layer) {
  if (!checking || std::count(std::begin(kAnswers), std::end(kAnswers), status)) return;
  Caller caller;
  check_hooks().find_caller(&caller);
  if (!is_worth_noting(caller, layer)) {
    if (layer == Layer::runtime) streak = {};  // this one is the last error now
    return;
  }
  const Lock lock;
  const auto& contexts = ledger().contexts;
  check_hooks().on_use(*std::max_element(std::begin(contexts), std::end(contexts)) > 0);
  Refusals& refusals = state<Refusals>();
  const Refusals::key_type key{caller.function, status, caller.site};
  if (refusals.size() >= kRefusalLimit && !refusals.count(key)) return;
  uint64_t* unnoticed = &++refusals[key];
  const char* site = std::get<2>(refusals.find(key)->first).c_str();
  const uint64_t length = streak.unnoticed == unnoticed ? streak.length + 1 : 1;
  streak = {unnoticed, site, length, status, strstr(caller.function, "Host") != nullptr, false};
}

void api::note_error_read(int code) {
  if (!checking || !streak.unnoticed || streak.status != code) return;
  Caller reader;
  check_hooks().find_caller(&reader);
  const Lock lock;
  // PyTorch may stumble on the last error much later, and blame it on something else.
  if (is_pytorchs(reader.site) && python_line_of(reader.site) != python_line_of(streak.site))
    return;
  excuse(streak.length);
}

void note_room_made() { streak.has_made_room = true; }

// Programs pin buffer after buffer, so a later one that fits is no retry unless room was made.
void excuse_retried_allocation(bool is_on_host) {
  if (streak.status != kOutOfMemory || streak.is_about_host != is_on_host) return;
  if (!is_on_host || streak.has_made_room) excuse(streak.length);
}

void add_refusal_notes(Notes& notes) {
  for (const auto& [key, unnoticed] : state<Refusals>()) {
    if (!unnoticed) continue;
    const auto& [function, status, site] = key;
    const std::string message =
        format("%s (%s) failed with error %d%s, and nothing shows that the program noticed",
               function.c_str(), site.c_str(), status, meaning_of(status));
    notes.push_back({"refused-call", message, "", unnoticed});
  }
}

void forget_refusals() {
  state<Refusals>().clear();
  streak = {};
}

}  // namespace vramlab
