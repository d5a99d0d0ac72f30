/* c_source.py copies from these files the paragraphs whose function a program calls. */

static void cannot_run(const char* what, int status) {
  fprintf(stderr, "cannot run: %s returned %d\n", what, status);
  exit(2);
}

static void check(int status, const char* call) {
  if (status != 0) cannot_run(call, status);
}
#define CHECK(call) check((int)(call), #call)

static int offered(int status) {
  if (status == 801) cannot_run("a call that this driver does not offer", status);
  return status;
}

static void expect(const char* rule, long long observed, const char* relation, long long bound) {
  char side = observed < bound ? '<' : '>';
  int holds = observed == bound ? *relation != '!' : *relation == '!' || *relation == side;
  printf("%s: %s: expected %s %lld, observed %lld\n", holds ? "ok" : "FAILED", rule, relation,
         bound, observed);
  fflush(stdout);
  if (!holds) _Exit(1); /* a driver in this state may crash as it unloads */
}

#include <signal.h>
static void on_crash(int number) {
  fprintf(stderr, "FAILED: the process survives: it got signal %d\n", number);
  _Exit(1);
}
static void expect_survival(void) {
  signal(SIGSEGV, on_crash);
  signal(SIGABRT, on_crash);
}

static uint64_t* highest_threshold(void) {
  static uint64_t bytes = UINT64_MAX;
  return &bytes;
}

/* Zeroed, page-aligned and pageable. */
static char* buffer(size_t size_bytes) {
  char* start = (char*)calloc(size_bytes + 8192, 1);
  if (!start) cannot_run("calloc", 0);
  return start + (4096 - (uintptr_t)start % 4096);
}

static void paint(char* host, size_t size_bytes, size_t first, size_t stride) {
  for (size_t i = 0; i < size_bytes; i++) host[i] = (char)(1 + (first + 250 + i * stride) % 251);
}

static long long mismatches(const char* host, size_t size_bytes, size_t first, size_t stride) {
  long long wrong = 0;
  for (size_t i = 0; i < size_bytes; i++)
    wrong += host[i] != (char)(1 + (first + 250 + i * stride) % 251);
  return wrong;
}

#ifdef _WIN32
#include <windows.h>
static DWORD WINAPI thread_main(void* body) { return ((void (*)(void))body)(), 0; }
static void on_new_thread(void (*body)(void)) {
  WaitForSingleObject(CreateThread(NULL, 0, thread_main, (void*)body, 0, NULL), INFINITE);
}
#else
#include <pthread.h>
static void* thread_main(void* body) { return ((void (*)(void))body)(), (void*)0; }
static void on_new_thread(void (*body)(void)) {
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, thread_main, (void*)body));
  CHECK(pthread_join(thread, NULL));
}
#endif
