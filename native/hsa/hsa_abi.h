// The part of HSA that HIP uses. tests/virtual checks it against hsa.h and hsa_ext_amd.h.
#pragma once

#include "../core/export.h"
#include "../core/hsa/api.h"

namespace vramlab::hsa {

enum Result : int {
  kOk = 0,
  kError = 0x1000,
  kBadArgument = 0x1001,
  kBadAllocation = 0x1003,
  kBadAgent = 0x1004,
  kOutOfResources = 0x1008,
  kStillInUse = 0x100A,
  kBadCodeObject = 0x1010,
};

// Handles, each a structure of one number.
using Agent = uint64_t;
using Pool = uint64_t;

enum PoolFlags : uint32_t { kKernelArguments = 1, kFine = 2, kCoarse = 4, kExtended = 8 };
enum PointerType : uint32_t { kUnknownPointer = 0, kAllocated = 1, kLocked = 2, kMapped = 6 };
enum PacketType { kVendorPacket = 0, kNoPacket = 1, kDispatch = 2, kBarrier = 3 };
constexpr uint8_t kValueBarrier = 2;
constexpr uint16_t kImagesExtension = 1, kLoaderExtension = 0x201;

struct PointerInfo {
  uint32_t size;
  PointerType type;
  Address on_device, on_host;
  size_t size_bytes;
  void* user_data;
  Agent owner;
  uint32_t pool_flags;
};

struct LinkInfo {
  uint32_t latency_and_bandwidth[4];
  bool atomics_32, atomics_64, is_coherent;
  uint32_t type, numa_distance;
};

struct AccessRule {
  int permissions;
  Agent agent;
};

struct PitchedPointer {
  Address base;
  size_t pitch, slice;
};

struct Extent {
  uint32_t x, y, z;
};

struct QueueHead {
  uint32_t type, features;
  void* ring;
  api::Signal* doorbell;
  uint32_t size, reserved;
  uint64_t id;
};

struct DispatchPacket {
  uint16_t header, setup_and_sizes[15];
  const struct Kernel* kernel;
  const void* arguments;
  uint64_t reserved;
  api::Signal* completion;
};

struct BarrierPacket {
  uint16_t header;
  api::Signal* signals[5];
  uint64_t reserved;
  api::Signal* completion;
};

struct ValueBarrierPacket {
  uint16_t header;
  uint8_t format;
  api::Signal* signal;
  int64_t value, mask;
  api::Comparison comparison;
  uint64_t reserved[2];
  api::Signal* completion;
};

// HSA's name for an attribute, its number, and the answer.
#define VRAMLAB_HSA_AGENT_ATTRIBUTES(X)                                           \
  X(AGENT_INFO_PROFILE, 4, 0u)                                                    \
  X(AGENT_INFO_WAVEFRONT_SIZE, 6, card.major >= 10 ? 32u : 64u)                   \
  X(AGENT_INFO_WORKGROUP_MAX_DIM, 7, (std::array<uint16_t, 3>{1024, 1024, 1024})) \
  X(AGENT_INFO_WORKGROUP_MAX_SIZE, 8, 1024u)                                      \
  X(AGENT_INFO_GRID_MAX_DIM, 9, (Extent{INT32_MAX, UINT16_MAX, UINT16_MAX}))      \
  X(AGENT_INFO_GRID_MAX_SIZE, 10, UINT32_MAX)                                     \
  X(AGENT_INFO_QUEUE_MAX_SIZE, 14, 1u << 17)                                      \
  X(AGENT_INFO_NODE, 16, node)                                                    \
  X(AGENT_INFO_DEVICE, 17, uint32_t{agent != kCpu})                               \
  X(AGENT_INFO_CACHE_SIZE, 18, (std::array<uint32_t, 4>{32 << 10, 4 << 20}))      \
  X(AGENT_INFO_EXTENSIONS, 20, (std::array<uint8_t, 128>{1 << kImagesExtension})) \
  X(AGENT_INFO_VERSION_MAJOR, 21, uint16_t{1})                                    \
  X(AGENT_INFO_VERSION_MINOR, 22, uint16_t{1})                                    \
  X(AMD_AGENT_INFO_CHIP_ID, 0xA000, 0u)                                           \
  X(AMD_AGENT_INFO_CACHELINE_SIZE, 0xA001, 128u)                                  \
  X(AMD_AGENT_INFO_COMPUTE_UNIT_COUNT, 0xA002, compute_units)                     \
  X(AMD_AGENT_INFO_MAX_CLOCK_FREQUENCY, 0xA003, 2000u)                            \
  X(AMD_AGENT_INFO_DRIVER_NODE_ID, 0xA004, node)                                  \
  X(AMD_AGENT_INFO_BDFID, 0xA006, card.pci_bus << 8)                              \
  X(AMD_AGENT_INFO_MEMORY_WIDTH, 0xA007, 384u)                                    \
  X(AMD_AGENT_INFO_MEMORY_MAX_FREQUENCY, 0xA008, 1250u)                           \
  X(AMD_AGENT_INFO_MAX_WAVES_PER_CU, 0xA00A, 32u)                                 \
  X(AMD_AGENT_INFO_NUM_SIMDS_PER_CU, 0xA00B, card.major >= 10 ? 2u : 4u)          \
  X(AMD_AGENT_INFO_HDP_FLUSH, 0xA00E, (std::array<void*, 2>{}))                   \
  X(AMD_AGENT_INFO_DOMAIN, 0xA00F, 0u)                                            \
  X(AMD_AGENT_INFO_COOPERATIVE_QUEUES, 0xA010, false)                             \
  X(AMD_AGENT_INFO_ASIC_REVISION, 0xA012, 1u)                                     \
  X(AMD_AGENT_INFO_SVM_DIRECT_HOST_ACCESS, 0xA013, false)                         \
  X(AMD_AGENT_INFO_COOPERATIVE_COMPUTE_UNIT_COUNT, 0xA014, compute_units)         \
  X(AMD_AGENT_INFO_TIMESTAMP_FREQUENCY, 0xA016, uint64_t{100'000'000})            \
  X(AMD_AGENT_INFO_UCODE_VERSION, 0xA108, 200u)                                   \
  X(AMD_AGENT_INFO_SDMA_UCODE_VERSION, 0xA109, 20u)                               \
  X(AMD_AGENT_INFO_NUM_SDMA_ENG, 0xA10A, 2u)                                      \
  X(AMD_AGENT_INFO_NUM_SDMA_XGMI_ENG, 0xA10B, 0u)                                 \
  X(AMD_AGENT_INFO_NUM_XCC, 0xA111, 1u)                                           \
  X(AMD_AGENT_INFO_NEAREST_CPU, 0xA113, kCpu)                                     \
  X(AMD_AGENT_INFO_MEMORY_PROPERTIES, 0xA114, uint64_t{0})                        \
  X(AMD_AGENT_INFO_AQL_EXTENSIONS, 0xA115, uint64_t{0})                           \
  X(AMD_AGENT_INFO_SCRATCH_LIMIT_MAX, 0xA116, uint64_t{0})                        \
  X(AMD_AGENT_INFO_SCRATCH_LIMIT_CURRENT, 0xA117, uint64_t{0})

}  // namespace vramlab::hsa
