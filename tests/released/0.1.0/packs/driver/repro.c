/* driver on rocm breaks a rule: unmap and release return the memory.
 *
 * Exits 1 while the bug is there, 0 once it is fixed, 2 if it cannot run.
 *
 * Linux:    hipcc repro.c -o repro && ./repro
 * Windows:  hipcc repro.c -o repro.exe && repro.exe
 */

#ifndef __HIP_PLATFORM_AMD__
#define __HIP_PLATFORM_AMD__
#endif
#include <hip/hip_runtime_api.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MiB (1LL << 20)

static void cannot_run(const char* what, int status) {
  fprintf(stderr, "cannot run: %s returned %d\n", what, status);
  exit(2);
}

static void check(int status, const char* call) {
  if (status != 0) cannot_run(call, status);
}
#define CHECK(call) check((int)(call), #call)

static void expect(const char* rule, long long observed, const char* relation, long long bound) {
  char side = observed < bound ? '<' : '>';
  int holds = observed == bound ? *relation != '!' : *relation == '!' || *relation == side;
  printf("%s: %s: expected %s %lld, observed %lld\n", holds ? "ok" : "FAILED", rule, relation,
         bound, observed);
  if (!holds) exit(1);
}

static void set_device(int device) { CHECK(hipSetDevice(device)); }

/* Waits for the device's work. Other processes count too, so keep them off the card. */
static long long used(int device) {
  int previous;
  size_t free_bytes, total_bytes;
  CHECK(hipGetDevice(&previous));
  CHECK(hipSetDevice(device));
  CHECK(hipDeviceSynchronize());
  CHECK(hipMemGetInfo(&free_bytes, &total_bytes));
  CHECK(hipSetDevice(previous));
  return (long long)(total_bytes - free_bytes);
}

static hipMemAllocationProp* allocation_on(int device) {
  hipMemAllocationProp* properties = (hipMemAllocationProp*)calloc(1, sizeof *properties);
  properties->type = hipMemAllocationTypePinned;
  properties->location.type = hipMemLocationTypeDevice;
  properties->location.id = device;
  return properties;
}

static hipMemAccessDesc* access_for(int device) {
  hipMemAccessDesc* access = (hipMemAccessDesc*)calloc(1, sizeof *access);
  access->location.type = hipMemLocationTypeDevice;
  access->location.id = device;
  access->flags = hipMemAccessFlagsProtReadWrite;
  return access;
}

#include <time.h>
/* A driver may give memory back late, so a high reading gets a second or two. */
static long long growth(int device, long long since) {
  time_t deadline = time(NULL) + 2;
  while (used(device) - since > 4 * MiB && time(NULL) < deadline) continue;
  return used(device) - since;
}

static char* address1;
static long long used1;
static hipMemAllocationProp* allocation1;
static hipMemGenericAllocationHandle_t handle1;
static hipMemAccessDesc* access1;
static long long growth1;

int main(void) {
  CHECK(hipInit(0));
  set_device(0);
  CHECK(hipMemAddressReserve((void**)&address1, 32 * MiB, 0, NULL, 0));
  used1 = used(0);
  allocation1 = allocation_on(0);
  CHECK(hipMemCreate(&handle1, 32 * MiB, allocation1, 0));
  CHECK(hipMemMap(address1, 32 * MiB, 0, handle1, 0));
  access1 = access_for(0);
  CHECK(hipMemSetAccess(address1, 32 * MiB, access1, 1));
  CHECK(hipMemUnmap(address1, 32 * MiB));
  CHECK(hipMemRelease(handle1));
  growth1 = growth(0, used1);
  expect("unmap and release return the memory", growth1, "<=", 4 * MiB);
  return 0;
}
