// Preloaded by `vramlab exec --platform wsl`, so that programs find WSL where they look for it: in
// the kernel's release, wherever that is given, and as /dev/dxg.
//
// A listing of /dev lacks dxg, and a program that bypasses the C library sees the host.
#include <dlfcn.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <sys/xattr.h>
#include <unistd.h>

#define EXPORT extern "C" __attribute__((visibility("default")))
#define NEXT(name) reinterpret_cast<decltype(name)*>(dlsym(RTLD_NEXT, #name))

EXPORT int uname(utsname* names) noexcept {
  if (syscall(SYS_uname, names) != 0) return -1;
  const size_t kept = strspn(names->release, "0123456789.");
  snprintf(names->release + kept, sizeof names->release - kept, "-microsoft-standard-WSL2");
  return 0;
}

namespace {

// The C library declares that its paths are never null, and programs pass null all the same.
bool is(const char* volatile path, const char* wanted) { return path && !strcmp(path, wanted); }

const char* redirected(const char* path) { return is(path, "/dev/dxg") ? "/dev/null" : path; }

// A file with what WSL has at this path, or -1 if that is nothing special.
int open_wsl_text(const char* path, bool closes_on_exec) {
  const bool is_version = is(path, "/proc/version");
  utsname names;
  if ((!is_version && !is(path, "/proc/sys/kernel/osrelease")) || uname(&names) != 0) return -1;
  const int file = memfd_create("wsl", closes_on_exec ? MFD_CLOEXEC : 0);
  if (is_version) {
    dprintf(file, "Linux version %s (vramlab's model of WSL) %s\n", names.release, names.version);
  } else {
    dprintf(file, "%s\n", names.release);
  }
  lseek(file, 0, SEEK_SET);
  return file;
}

}  // namespace

#define OPEN(name, parameters, arguments)                                                \
  EXPORT int name parameters {                                                           \
    static const auto next = NEXT(name);                                                 \
    va_list rest;                                                                        \
    va_start(rest, flags);                                                               \
    const bool creates = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE;          \
    const mode_t mode = creates ? va_arg(rest, mode_t) : 0;                              \
    va_end(rest);                                                                        \
    if (const int file = open_wsl_text(path, flags & O_CLOEXEC); file >= 0) return file; \
    path = redirected(path);                                                             \
    return next arguments;                                                               \
  }

#define REDIRECT(Result, name, parameters, arguments) \
  EXPORT Result name parameters noexcept {            \
    static const auto next = NEXT(name);              \
    path = redirected(path);                          \
    return next arguments;                            \
  }

// Before glibc 2.33 the library has these only under the second name, and programs that were built
// then still call it. So they go straight to the kernel.
#define STAT(name, old_name, folder, flags, ...)                            \
  EXPORT int name(__VA_ARGS__) noexcept {                                   \
    return syscall(SYS_newfstatat, folder, redirected(path), facts, flags); \
  }                                                                         \
  EXPORT int old_name(int, __VA_ARGS__) noexcept {                          \
    return syscall(SYS_newfstatat, folder, redirected(path), facts, flags); \
  }

#define WRAP(bits)                                                                                \
  OPEN(open##bits, (const char* path, int flags, ...), (path, flags, mode))                       \
  OPEN(openat##bits, (int folder, const char* path, int flags, ...), (folder, path, flags, mode)) \
  EXPORT int __open##bits##_2(const char* path, int flags) { return open##bits(path, flags); }    \
  EXPORT FILE* fopen##bits(const char* path, const char* mode) {                                  \
    static const auto next = NEXT(fopen##bits);                                                   \
    const int file = open_wsl_text(path, strchr(mode, 'e'));                                      \
    return file >= 0 ? fdopen(file, "r") : next(redirected(path), mode);                          \
  }                                                                                               \
  STAT(stat##bits, __xstat##bits, AT_FDCWD, 0, const char* path, struct stat##bits* facts)        \
  STAT(lstat##bits, __lxstat##bits, AT_FDCWD, AT_SYMLINK_NOFOLLOW, const char* path,              \
       struct stat##bits* facts)                                                                  \
  STAT(fstatat##bits, __fxstatat##bits, folder, flags, int folder, const char* path,              \
       struct stat##bits* facts, int flags)

WRAP()
WRAP(64)

// clang-format off
REDIRECT(int, statx, (int folder, const char* path, int flags, unsigned mask, struct statx* facts),
         (folder, path, flags, mask, facts))
REDIRECT(int, access, (const char* path, int mode), (path, mode))
REDIRECT(int, eaccess, (const char* path, int mode), (path, mode))
REDIRECT(int, euidaccess, (const char* path, int mode), (path, mode))
REDIRECT(int, faccessat, (int folder, const char* path, int mode, int flags),
         (folder, path, mode, flags))
// `ls -l` complains if these find no file.
REDIRECT(ssize_t, getxattr, (const char* path, const char* key, void* out, size_t size_bytes),
         (path, key, out, size_bytes))
REDIRECT(ssize_t, lgetxattr, (const char* path, const char* key, void* out, size_t size_bytes),
         (path, key, out, size_bytes))
REDIRECT(ssize_t, listxattr, (const char* path, char* out, size_t size_bytes),
         (path, out, size_bytes))
REDIRECT(ssize_t, llistxattr, (const char* path, char* out, size_t size_bytes),
         (path, out, size_bytes))
// clang-format on
