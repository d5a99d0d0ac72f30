// hipDeviceProp_t as it was before HIP 6. tests/virtual checks it against hip_deprecated.h.
#pragma once

#include <stddef.h>

namespace vramlab::hip {

struct OldDeviceProperties {
  char name[256];
  size_t totalGlobalMem, sharedMemPerBlock;
  int regsPerBlock, warpSize, maxThreadsPerBlock, maxThreadsDim[3], maxGridSize[3];
  int clockRate, memoryClockRate, memoryBusWidth;
  size_t totalConstMem;
  int major, minor, multiProcessorCount, l2CacheSize, maxThreadsPerMultiProcessor, computeMode;
  int clockInstructionRate, arch, concurrentKernels, pciDomainID, pciBusID, pciDeviceID;
  size_t maxSharedMemoryPerMultiProcessor;
  int isMultiGpuBoard, canMapHostMemory, gcnArch;
  char gcnArchName[256];
  int integrated, cooperative_and_texture_features[9];
  void* flush_registers[2];
  size_t memPitch, textureAlignment, texturePitchAlignment;
  int other_features[14];
};

// The fields that hipDeviceProp_tR0600 has too.
// clang-format off
#define VRAMLAB_HIP_OLD_PROPERTIES(X)                                                            \
  X(name) X(totalGlobalMem) X(sharedMemPerBlock) X(regsPerBlock) X(warpSize)                     \
  X(maxThreadsPerBlock) X(maxThreadsDim) X(maxGridSize) X(clockRate) X(memoryClockRate)          \
  X(memoryBusWidth) X(totalConstMem) X(major) X(minor) X(multiProcessorCount) X(l2CacheSize)     \
  X(maxThreadsPerMultiProcessor) X(computeMode) X(concurrentKernels) X(pciDomainID) X(pciBusID)  \
  X(pciDeviceID) X(maxSharedMemoryPerMultiProcessor) X(canMapHostMemory) X(gcnArchName)          \
  X(integrated) X(memPitch) X(textureAlignment) X(texturePitchAlignment)
// clang-format on

}  // namespace vramlab::hip
