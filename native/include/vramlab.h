/* What the virtual driver offers beyond the vendors' interfaces.
 *
 * These functions live in libvramlab_core.so, on which every stand-in library depends, so
 * dlsym on a handle to libcuda.so.1 or libamdhip64.so.7 finds them too. All are thread-safe.
 * Results are the vendors' error codes, with 0 for success.
 */
#ifndef VRAMLAB_H
#define VRAMLAB_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* The ledger */

#define VRAMLAB_MAX_DEVICES 8

typedef struct {
  uint64_t device_count;                      /* visible devices, which index the arrays */
  uint64_t device_bytes[VRAMLAB_MAX_DEVICES]; /* with spill; without contexts and neighbour */
  uint64_t peak_device_bytes[VRAMLAB_MAX_DEVICES];
  uint64_t spilled_bytes[VRAMLAB_MAX_DEVICES];
  uint64_t contexts[VRAMLAB_MAX_DEVICES];
  uint64_t pinned_bytes;
  uint64_t peak_pinned_bytes;
  uint64_t allocations; /* plain, pooled, pinned and registered blocks */
  uint64_t handles;     /* physical allocations that are mapped or not yet released */
  uint64_t mappings;
  uint64_t address_ranges;
  uint64_t streams; /* created by the program: default streams do not count */
  uint64_t events;
  /* The card counts these as used, besides device_bytes. */
  uint64_t chunk_spare_bytes[VRAMLAB_MAX_DEVICES]; /* the parts of chunks that no block has */
  uint64_t stream_bytes[VRAMLAB_MAX_DEVICES];
} vramlab_ledger;

/* Gives 100 (no device) if this process has no virtual machine. */
int vramlab_read_ledger(vramlab_ledger* ledger);
void vramlab_reset_peaks(void);

/* Read VRAMLAB_VIRTUAL anew at the next call. Only for a process whose driver has not started. */
void vramlab_forget_machine(void);

/* Reports. Each is a UTF-8 string that the caller passes to vramlab_free_report.
 *
 *   findings     [{"kind", "message", "count"}]; reading them clears them
 *   ledger       an object with the fields of vramlab_ledger
 *   allocations  [{"kind", "device", "address", "size_bytes", "site"}]; device -1 is the host
 *   calls        {kind of call: how many were made}
 *
 * Kinds of finding: race, free-under-pending-work, use-after-free, illegal-address, misuse.
 * As text, a report has one line for each entry, and is empty if there are none.
 */

enum {
  VRAMLAB_REPORT_FINDINGS = 0,
  VRAMLAB_REPORT_LEDGER = 1,
  VRAMLAB_REPORT_ALLOCATIONS = 2,
  VRAMLAB_REPORT_CALLS = 3
};
enum { VRAMLAB_JSON = 0, VRAMLAB_TEXT = 1 };

char* vramlab_report(int subject, int format);
void vramlab_free_report(char* report);

/* Told of each new finding at once, so that it can outlive a process that is killed. It is called
 * under the driver's lock, and must not call the driver. NULL removes it. */
typedef void (*vramlab_finding_observer)(const char* kind, const char* message);
void vramlab_set_finding_observer(vramlab_finding_observer observer);

/* Injected failures */

/* Fail the nth call of a kind, counted from now and from 1; if persistent, every later one too.
 * A code of 0 asks for the natural one. Gives 1 for an unknown kind, and beneath AMD's own HIP
 * for a kind that HSA cannot fail. A failed call has no effect.
 *
 * The kinds are allocate, reserve, create, map, set_access, pin, copy (not fills), stream_create,
 * event_create and event_record; "any" for all of those; and free, unmap and release. */
int vramlab_inject(const char* kind, uint64_t nth, int persistent, int code);
/* Drop every rule and zero the count of injected failures. */
void vramlab_clear_injection(void);
uint64_t vramlab_injected_count(void);

/* CPU kernels */

/* VRAMLAB_RESULT on the first range: this adds results to the last kernel, and takes no time. */
enum { VRAMLAB_READ = 1, VRAMLAB_WRITE = 2, VRAMLAB_RESULT = 4 };

typedef struct {
  uint64_t address;
  uint64_t size_bytes;
  uint64_t access; /* VRAMLAB_READ, VRAMLAB_WRITE, or both */
} vramlab_range;

/* Declare a kernel that the calling thread is about to run, on a stream (0, 1 and 2 are the
 * current device's). Checks the ranges for races and for freed or unmapped memory, and runs the
 * stream's earlier work without ordering the host. Queries then find the stream busy.
 * Ranges in ordinary host memory are ignored. On a result other than 0, do not run the kernel.
 * This may wait for a host callback, so call it without the GIL. */
int vramlab_kernel(void* stream, const char* name, const vramlab_range* ranges, size_t count);

/* Set the modelled cost of later kernels with this name or, for NULL, of all that have none.
 * The first call starts the modelled clock: events recorded after it carry modelled times. */
void vramlab_set_kernel_cost(const char* name, uint64_t cost_ns);

/* Queue a long kernel: work behind it stays pending for many queries, or until something
 * synchronises with it or a kernel needs it. */
int vramlab_hold(void* stream);

/* Gates */

/* Queue a kernel that lasts until it is opened, or until a call of this thread has to wait for it.
 * Neither time nor a full queue ends it. But the thread may also wait unseen, so there are three
 * more ends, all counted from the last renewal:
 *
 *   - the patience has passed, and behind it is another thread's wait, a callback, or a value
 *     write to pinned memory. This counts from when the gate is reached, if that is later;
 *   - the host has been asking for that long, and eight times for the same event, stream or freed
 *     pool block behind it, with nothing queued in between;
 *   - it has been asking for two seconds, whatever for.
 *
 * All gates share the patience of the latest. */
int vramlab_gate(void* stream, uint64_t patience_ns);
/* The caller has made progress, so it was not waiting. */
void vramlab_renew_gates(void);
void vramlab_open_gates(void);

/* Dry runs */

/* While this is set, the copies that this thread queues are checked and ordered as ever, but move
 * no bytes, and neither do NCCL's messages of over 1 MiB. A copy leaves its destination as it is,
 * apart from clearing up to 4 KiB of device memory or 1 MiB of the host's. */
void vramlab_drop_bytes(int is_on);

/* Sites */

/* Name the source line of whatever this thread queues or allocates from now on. NULL clears it. */
void vramlab_set_site(const char* site);

/* Asked, on the calling thread and outside the driver's locks, whenever a thread that has no
 * site queues work, allocates or frees. It writes a NUL-terminated site. NULL removes it; do
 * that before the provider's runtime shuts down. */
typedef void (*vramlab_site_provider)(char* site, size_t capacity);
void vramlab_set_site_provider(vramlab_site_provider provider);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
