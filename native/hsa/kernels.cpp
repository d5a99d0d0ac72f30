// libhsa-runtime64: the loader, which loads nothing. HIP's own kernels are known by name, and
// their arguments (rocclr/device/blitcl.cpp) say what to copy or fill.
#include <algorithm>
#include <string>

#include "hsa.h"

namespace vramlab::hsa {

// HIP reads a kernel's descriptor, in which zeros will do.
struct Kernel {
  char descriptor[256];
  std::string name;
};

namespace {

constexpr char kOwnPrefix[] = "__amd_rocclr_";
constexpr uint64_t kOwnCode = 1, kProgramsCode = 2;

struct Copy {
  Address from, to;
  uint64_t size_bytes;
};

struct BoxCopy {
  struct alignas(32) Box {
    uint64_t pitch, slice, start, unused;
  };

  Address from, to;
  Box from_box, to_box;
  uint64_t width, height, depth, unit_bytes;
};

struct Fill {
  Address start;
  const char* pattern;
  uint32_t pattern_units, unit_bytes;
  Address end;
};

struct RowsFill {
  Address by_unit[4];  // the one for units of 1, 2, 4 or 8 bytes is set
  const char* pattern;
  uint32_t pattern_units;
  uint64_t start, width, height, pitch;
};

struct Write {
  Address narrow, wide;
  uint64_t value;
};

// HIP widens a pattern by repeating it.
void fill(Handle queue, api::Rows to, const char* pattern, size_t pattern_bytes, size_t width_bytes,
          size_t height) {
  while (pattern_bytes % 2 == 0 &&
         !memcmp(pattern, pattern + pattern_bytes / 2, pattern_bytes / 2)) {
    pattern_bytes /= 2;
  }
  uint64_t value = 0;
  if (pattern_bytes > sizeof value) give_up("a fill with a pattern of more than 8 bytes");
  memcpy(&value, pattern, pattern_bytes);
  api::submit_fill(queue, to, value, pattern_bytes, width_bytes, height);
}

void run(Handle queue, const Copy& copy) {
  api::submit_copy(queue, {copy.to, 0}, {copy.from, 0}, copy.size_bytes, 1);
}

void run(Handle queue, const BoxCopy& copy) {
  for (uint64_t z = 0; z < copy.depth; ++z) {
    const auto rows = [&](Address base, const BoxCopy::Box& box) {
      return api::Rows{base + (box.start + z * box.slice) * copy.unit_bytes,
                       box.pitch * copy.unit_bytes};
    };
    api::submit_copy(queue, rows(copy.to, copy.to_box), rows(copy.from, copy.from_box),
                     copy.width * copy.unit_bytes, copy.height);
  }
}

void run(Handle queue, const Fill& row) {
  fill(queue, {row.start, 0}, row.pattern, row.pattern_units * row.unit_bytes, row.end - row.start,
       1);
}

void run(Handle queue, const RowsFill& rows) {
  const int power = std::max_element(rows.by_unit, rows.by_unit + 4) - rows.by_unit;
  fill(queue, {rows.by_unit[power] + (rows.start << power), rows.pitch << power}, rows.pattern,
       rows.pattern_units << power, rows.width << power, rows.height);
}

void run(Handle queue, const Write& write) {
  api::submit_write(queue, write.narrow | write.wide, write.value, write.narrow ? 4 : 8);
}

template <class Arguments>
void run_with(Handle queue, const void* bytes) {
  Arguments arguments;
  memcpy(&arguments, bytes, sizeof arguments);
  run(queue, arguments);
}

constexpr struct {
  const char* name;
  void (*run)(Handle queue, const void* arguments);
} kKnownKernels[] = {
    {"copyBuffer", run_with<Copy>},
    {"copyBufferRect", run_with<BoxCopy>},
    {"copyBufferRectAligned", run_with<BoxCopy>},
    {"fillBufferAligned", run_with<Fill>},
    {"fillBufferAligned2D", run_with<RowsFill>},
    {"streamOpsWrite", run_with<Write>},
    {"initHeap", [](Handle, const void*) {}},  // for malloc in device code
};

}  // namespace

void run_kernel(Handle queue, const Kernel& kernel, const void* arguments) {
  for (const auto& known : kKnownKernels) {
    if (kernel.name == std::string(kOwnPrefix) + known.name) return known.run(queue, arguments);
  }
  give_up(("the kernel " + kernel.name).c_str());
}

HSA(code_object_reader_create_from_memory)(const void* code, size_t size_bytes, uint64_t* reader) {
  const bool is_own = memmem(code, size_bytes, kOwnPrefix, sizeof kOwnPrefix - 1);
  return put(reader, is_own ? kOwnCode : kProgramsCode);
}

HSA(executable_create_alt)(int, int, const char*, uint64_t* executable) {
  return put(executable, kOwnCode);
}

// Refused here, a program's kernel fails at its launch with an error of HIP's.
HSA(executable_load_agent_code_object)(uint64_t, Agent, uint64_t reader) {
  if (reader == kOwnCode) return kOk;
  refuse("loading a code object", kNoDeviceCode);
  return kBadCodeObject;
}

// HIP asks for NAME.kd. It keeps its own kernels until it exits.
HSA(executable_get_symbol_by_name)(uint64_t, const char* name, const Agent*, Kernel** symbol) {
  return put(symbol, new Kernel{{}, std::string(name, strcspn(name, "."))});
}

HSA(executable_symbol_get_info)(const Kernel* symbol, int attribute, void* out) {
  if (attribute == 15) return put(out, false);  // whether its stack is dynamic
  if (attribute == 22) return put(out, symbol);
  return refuse_attribute("hsa_executable_symbol_get_info", attribute);
}

}  // namespace vramlab::hsa
