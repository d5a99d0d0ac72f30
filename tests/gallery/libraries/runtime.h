// As much of either vendor's interface as the libraries need, so that they build with no toolkit.
#pragma once

#include <cstddef>
#include <cstdint>

#ifdef HIP
#define API(name) hip##name
#define VMM(name) hipMem##name
#else
#define API(name) cuda##name
#define VMM(name) cuMem##name
#endif

struct Location {
  int type, id;
};
struct Properties {
  int type, handle_types;
  Location location;
  void* unused[2];
};
struct Access {
  Location location;
  int flags;
};

extern "C" {
int API(GetDevice)(int*);
int API(SetDevice)(int);
int API(Malloc)(void**, size_t);
int API(Free)(void*);
int API(MallocAsync)(void**, size_t, void*);
int API(FreeAsync)(void*, void*);
int API(StreamSynchronize)(void*);
int API(StreamWaitEvent)(void*, void*, unsigned);
int API(DeviceSynchronize)();
int API(EventCreateWithFlags)(void**, unsigned);
int API(EventRecord)(void*, void*);
int API(EventQuery)(void*);
int API(EventDestroy)(void*);
int VMM(AddressReserve)(void**, size_t, size_t, void*, uint64_t);
int VMM(AddressFree)(void*, size_t);
int VMM(Create)(void**, size_t, const Properties*, uint64_t);
int VMM(Release)(void*);
int VMM(Map)(void*, size_t, size_t, void*, uint64_t);
int VMM(Unmap)(void*, size_t);
int VMM(SetAccess)(void*, size_t, const Access*, size_t);
int cuDevicePrimaryCtxRetain(void**, int);
int cuCtxPushCurrent_v2(void*);
int cuCtxPopCurrent_v2(void**);
}
