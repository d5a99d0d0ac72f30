// What the core offers the front ends. Arguments are the vendors' own, and the core applies the
// rules of whichever vendor the machine has. Only plain data crosses this boundary, so that the
// core can keep a private copy of the C++ library.
//
// Besides what docs/fidelity.md and suite/driver/test_error_codes.py give, the vendors differ here:
//
//   Mapping part of an allocation        CUDA gives 801 (assumed); HIP maps it
//   Resetting one of several devices     CUDA frees its pinned memory and events; HIP keeps them
//   Registering past the pinned limit    CUDA gives 2; HIP gives 1
//   A free under another device's copy   a finding on CUDA (assumed); HIP keeps the block alive
//   A duplicate in a visibility mask     CUDA hides all; HIP skips it; ROCr ends the list there
//
// Those statuses that come from ROCm/hip-tests are its assertions, mostly of August 2024, and not
// logs of its runs. No source settles these:
//
// - On CUDA, as on HIP, an async free of a plain block blocks, and an async allocation of nothing
//   gives null. A copy to a mapping with no access gives 1. A call that names a stream, an event or
//   an allocation needs no current context.
// - On HIP, a context costs memory from the first call that needs it, a pool cannot be opened to a
//   device that is no peer, and a copy or fill past the last mapping faults the device. A forked
//   child gets 3, as on CUDA.
// - HIP keeps alive a block whose pointer is a kernel's argument, but not one inside a struct. So a
//   free under another device's kernel is always reported.
// - A stale stream gives 400, and an unknown address or handle 1. A device's fault is sticky for
//   the whole process. A callback that would have to wait for another gets 800.
// - Attributes that do not concern memory are made up.
#pragma once

#include "abi.h"

#pragma GCC visibility push(default)
namespace vramlab::api {

enum class Vendor { cuda, rocm };
enum class Platform { native, wsl, windows };

struct Card {
  char name[256];
  char architecture[16];
  unsigned char uuid[16];
  int number;  // its ordinal when no variable hides or reorders cards
  int pci_bus;
  int major, minor;
  int multiprocessors;
  uint64_t memory_bytes;
  bool vmm, pools, display;
  Platform platform;
};

// Devices and contexts

Status initialize(Vendor vendor, unsigned flags);
int driver_version(Vendor vendor);
Status device_count(int* count);
Status describe_device(int device, Card* card);
Status device_name(char* name, int capacity, int device);
Status device_total_memory(size_t* size_bytes, int device);
Status device_get(int* device, int ordinal);
Status device_uuid(void* uuid, int device);
Status device_pci_id(char* text, int capacity, int device);
Status device_by_pci_id(int* device, const char* text);
Status memory_info(size_t* free_bytes, size_t* total_bytes);

Status set_device(int device);
Status context_device(int* device, Handle context);  // 0 is the current context
Status primary_retain(Handle* context, int device);
Status primary_release(int device);
Status primary_reset(int device);
Status primary_state(int device, unsigned* flags, int* active);
Status primary_set_flags(int device, unsigned flags);
Status context_create(Handle* context, unsigned flags, int device);
Status context_destroy(Handle context);
Status context_get(Handle* context);
Status context_set(Handle context);
Status context_push(Handle context);
Status context_pop(Handle* context);
Status context_flags(unsigned* flags);
Status context_synchronize(Handle context);

Status can_access_peer(int* can, int device, int peer);
Status set_peer_context(Handle peer, unsigned flags, bool enabled);
Status set_peer_device(int peer, unsigned flags, bool enabled);

// Memory

Status allocate(Address* address, size_t size_bytes);
Status allocate_pitched(Address* address, size_t* pitch, size_t width_bytes, size_t height);
Status deallocate(Address address);
Status host_allocate(Address* address, size_t size_bytes, unsigned flags);
Status host_deallocate(Address address);
Status host_register(Address address, size_t size_bytes, unsigned flags);
Status host_unregister(Address address);
Status host_device_pointer(Address* on_device, Address address, unsigned flags);
Status host_flags(unsigned* flags, Address address);
Status address_range(Address* base, size_t* size_bytes, Address address);
Status pointer_attribute(void* value, int attribute, Address address);
Status pointer_attributes(unsigned count, const int* attributes, void** values, Address address);

Status managed_allocate(Address* address, size_t size_bytes, unsigned flags);
Status managed_prefetch(Address address, size_t size_bytes, Location location, unsigned flags,
                        Handle stream);
Status managed_advise(Address address, size_t size_bytes, int advice, Location location);
Status managed_attribute(int* value, size_t value_bytes, int attribute, Address address,
                         size_t size_bytes);
Status managed_attach(Handle stream, Address address, size_t size_bytes, unsigned flags);

Status pool_allocate(Address* address, size_t size_bytes, const Handle* pool, Handle stream);
Status deallocate_async(Address address, Handle stream);
Status pool_check_place(const Location* place, int type);  // it passes only a device
Status pool_default(Handle* pool, int device);
Status pool_current(Handle* pool, int device);
Status pool_make_current(int device, Handle pool);
Status pool_create(Handle* pool, const PoolProperties* properties);
Status pool_destroy(Handle pool);
Status pool_trim(Handle pool, size_t keep_bytes);
Status pool_get(Handle pool, int attribute, void* value);
Status pool_set(Handle pool, int attribute, const void* value);
Status pool_set_access(Handle pool, const AccessDescription* list, size_t count);
Status pool_get_access(int* flags, Handle pool, const Location* location);

Status granularity(size_t* size_bytes, const AllocationProperties* properties, int option);
Status reserve(Address* address, size_t size_bytes, size_t alignment, Address hint, uint64_t flags);
Status unreserve(Address address, size_t size_bytes);
Status create(Handle* handle, size_t size_bytes, const AllocationProperties* properties,
              uint64_t flags);
Status release(Handle handle);
Status retain(Handle* handle, Address address);
Status handle_properties(AllocationProperties* properties, Handle handle);
size_t physical_bytes(Handle handle);
Status map(Address address, size_t size_bytes, size_t offset, Handle handle, uint64_t flags);
Status unmap(Address address, size_t size_bytes);
Status set_access(Address address, size_t size_bytes, const AccessDescription* list, size_t count);
Status get_access(uint64_t* flags, const Location* location, Address address);

// Between processes

Status ipc_export(IpcHandle* handle, Address address);
Status ipc_open(Address* address, const IpcHandle& handle, unsigned flags);
Status ipc_close(Address address);
int device_of_export(const IpcHandle& handle);  // -1 if it is gone, or its card is hidden
Status event_export(IpcHandle* handle, Handle event);
Status event_open(Handle* event, const IpcHandle& handle);
Status export_physical(void* shareable, Handle handle, int type, uint64_t flags);
Status import_physical(Handle* handle, intptr_t shareable, int type);

// HIP's own forms of some calls above. Where those refuse a wrong call, as CUDA and the layer
// beneath HIP do, these do with it what HIP does, and make it a finding.

Status hip_allocate(Address* address, size_t size_bytes, unsigned flags);
Status hip_free(Address address, const Handle* stream);  // no stream for a plain free
Status hip_host_free(Address address);
Status hip_host_register(Address address, size_t size_bytes, unsigned flags);
Status hip_host_unregister(Address address);
Status hip_address_range(Address* base, size_t* size_bytes, Address address);
Status hip_unreserve(Address address, size_t size_bytes);
Status hip_map(Address address, size_t size_bytes, size_t offset, Handle handle, uint64_t flags);
Status hip_unmap(Address address, size_t size_bytes);

// Copies and fills

enum class Form { plain, async };  // cuMemcpy or cuMemcpyAsync; not all plain forms block
enum Direction : unsigned { kAnywhere = 0, kToDevice = 1, kFromDevice = 2, kOnDevice = 3 };

struct Rows {
  Address address;
  size_t pitch;
};

Status copy(Rows to, Rows from, size_t width_bytes, size_t height, Direction direction,
            Handle stream, Form form);
Status fill(Rows to, uint32_t value, size_t element_bytes, size_t width, size_t height,
            Handle stream, Form form);
Status copy_between_peers(Address to, Address from, size_t size_bytes, Handle stream);
Status write_value(Handle stream, Address address, uint32_t value, unsigned flags);

inline Status copy(Address to, Address from, size_t size_bytes, Direction direction, Handle stream,
                   Form form) {
  return copy({to, size_bytes}, {from, size_bytes}, size_bytes, 1, direction, stream, form);
}

inline Status fill(Address to, uint32_t value, size_t element_bytes, size_t count, Handle stream,
                   Form form) {
  return fill({to, count * element_bytes}, value, element_bytes, count, 1, stream, form);
}

// Streams and events

enum class StreamField { flags, priority, device, context, id };

Status stream_create(Handle* stream, unsigned flags, int priority);
Status stream_destroy(Handle stream);
Status stream_get(Handle stream, StreamField field, void* value);
Status stream_priority_range(int* least, int* greatest);
Status stream_query(Handle stream);
Status stream_synchronize(Handle stream);
Status stream_wait(Handle stream, Handle event, unsigned flags);
Status launch_host_function(Handle stream, HostFunction function, void* data);
Status add_callback(Handle stream, StreamCallback callback, void* data, unsigned flags);
Status event_create(Handle* event, unsigned flags);
Status event_destroy(Handle event);
Status event_record(Handle event, Handle stream, unsigned flags);
Status event_query(Handle event);
Status event_synchronize(Handle event);
Status event_elapsed(float* elapsed_ms, Handle start, Handle end);

// Errors

const char* fault_cause();  // of a kLaunchFailed, or empty
Status* last_error();       // this thread's; only HIP has one
// Says once on stderr that `function` is missing, and gives kNotSupported.
Status refuse(const char* function, const char* reason);
// Each says once on stderr that the library with this address in it cannot run, why, and what to
// do.
void explain_own_kernels(const void* address);
Status explain_private_interface(const void* caller);
// A finding for a wrong call that HIP lets pass. It reads "OPERATION (the caller's line) WHAT".
void note_misuse(const char* operation, const char* what);

// What SMI libraries see: every card, in PCI order, whatever the visibility variables say.

struct Process {
  unsigned pid;
  char name[32];
  uint64_t used_bytes;
  bool graphics;
  bool is_modelled;  // the neighbour or the display server
};

struct ProcessList {
  unsigned count;
  Process entries[256];  // any more are left out
};

int smi_count(Vendor vendor);  // 0 unless the machine has this vendor, and SMI
const char* smi_driver_version();
bool smi_card(int index, Card* card);
uint64_t smi_used_bytes(int index);
ProcessList smi_processes(int index);
void format_uuid(const Card& card, char (&text)[37]);
int parse_pci_bus(const char* text);  // -1 unless it is an address that a card could have

}  // namespace vramlab::api
#pragma GCC visibility pop
