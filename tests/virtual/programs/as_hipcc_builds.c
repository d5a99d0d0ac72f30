/* What hipcc makes of a file with a kernel, variables, a texture and a surface. It serves as a
 * program, and as a library whose `run` is called. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct {
  unsigned x, y, z;
} dim3;

void** __hipRegisterFatBinary(const void*);
void __hipUnregisterFatBinary(void**);
void __hipRegisterFunction(void**, const void*, char*, const char*, int, void*, void*, void*, void*,
                           int*);
void __hipRegisterVar(void**, void*, char*, char*, int, size_t, int, int);
void __hipRegisterManagedVar(void*, void**, const void*, const char*, size_t, unsigned);
void __hipRegisterSurface(void**, void*, char*, char*, int, int);
void __hipRegisterTexture(void**, void*, char*, char*, int, int, int);
int __hipPushCallConfiguration(dim3, dim3, size_t, void*);
int __hipPopCallConfiguration(dim3*, dim3*, size_t*, void**);
int hipLaunchKernel(const void*, dim3, dim3, void**, size_t, void*);
int hipMallocAsync(void**, size_t, void*), hipFreeAsync(void*, void*), hipGetLastError(void);
int hipMemset(void*, int, size_t), hipMemcpy(void*, const void*, size_t, int);

static const char bundle[4096] __attribute__((aligned(4096))) = "__CLANG_OFFLOAD_BUNDLE__";
static const struct {
  unsigned magic, version;
  const void *bundle, *unused;
} wrapper = {0x48495046, 1, bundle, 0};
static const int initial = 7;
static int variable, *managed;
static char texture[128], surface[8];
static void** module;

static int kernel(int argument) {
  dim3 grid, block;
  size_t shared_bytes;
  void *stream, *arguments[] = {&argument};
  __hipPopCallConfiguration(&grid, &block, &shared_bytes, &stream);
  hipLaunchKernel(kernel, grid, block, arguments, shared_bytes, stream);
  printf("<<<%u, %u, %zu>>> gave %d\n", grid.x, block.z, shared_bytes, hipGetLastError());
  return 0;
}

#define LAUNCH(n, argument)                                                       \
  (__hipPushCallConfiguration((dim3){n, 1, 1}, (dim3){1, 1, n + 1}, n + 2, 0) ? 0 \
                                                                              : kernel(argument))

static void unregister(void) { __hipUnregisterFatBinary(module); }

__attribute__((constructor)) static void register_all(void) {
  module = __hipRegisterFatBinary(&wrapper);
  __hipRegisterFunction(module, kernel, "kernel", "kernel", -1, 0, 0, 0, 0, 0);
  __hipRegisterVar(module, &variable, "variable", "variable", 0, sizeof variable, 0, 0);
  __hipRegisterManagedVar(module, (void**)&managed, &initial, "managed", sizeof initial, 256);
  __hipRegisterSurface(module, surface, "surface", "surface", 2, 0);
  __hipRegisterTexture(module, texture, "texture", "texture", 2, 0, 0);
  atexit(unregister);
}

int run(int launches) {
  void* block;
  char byte = 0;
  if (!module || (uintptr_t)managed % 256) return 1;
  if (hipMallocAsync(&block, 64, 0) || hipMemset(block, ++*managed, 64)) return 2;
  if (hipMemcpy(&byte, block, 1, 2) || hipFreeAsync(block, 0)) return 3;
  printf("read %d\n", byte);
  if (launches) LAUNCH(10, LAUNCH(20, 0));
  return fflush(stdout);
}

int main(int count, char** words) { return run(count > 1); }
