// Is linked into each launcher's library. It gets back to Python from `exit` and failed asserts, and with no GPU it
// hands every call of the CUDA runtime to Python. KERNCHECK_FUNCTIONS(F), KERNCHECK_VARIABLES(F) and
// KERNCHECK_PROPERTIES(F) list the symbols to define, and the members of cudaDeviceProp to locate. On a GPU,
// KERNCHECK_WATCHED(F) lists the calls that Python sees before the runtime does.
#include <driver_types.h>
#include <setjmp.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>

namespace {

struct Report {  // as in entry.hpp
  long outcome, number;
  char type[512], text[2048];
  // The rest is not used here.
};

thread_local jmp_buf* way_out;
thread_local Report* report;

// Returns only outside a call, or in a thread of the launcher's own.
template <class... A>
void leave(long outcome, const char* format, A... values) {
  if (!way_out) return;
  report->outcome = outcome;
  snprintf(report->text, sizeof report->text, format, values...);
  longjmp(*way_out, 1);
}

}  // namespace

extern "C" {

void kerncheck_run(void (*entry)(void*, Report*), void* values, Report* into) {
  jmp_buf here;
  report = into;
  way_out = &here;
  if (!setjmp(here)) entry(values, into);
  way_out = nullptr;
}

void __real_exit(int), __real__exit(int), __real_abort();
void __real___assert_fail(const char*, const char*, unsigned, const char*);
void __wrap_exit(int status) { leave(3, "exit(%d)", status), __real_exit(status); }
void __wrap__exit(int status) { leave(3, "_exit(%d)", status), __real__exit(status); }
void __wrap_abort() { leave(3, "%s", "abort()"), __real_abort(); }
void __wrap___assert_fail(const char* test, const char* file, unsigned line, const char* function) {
  const char* slash = strrchr(file, '/');
  leave(3, "a failed assert(%s) at %s:%u", test, slash ? slash + 1 : file, line);
  __real___assert_fail(test, file, line, function);
}

// No static is ever destroyed: that would call the runtime after Python has gone.
int __wrap___cxa_atexit(void (*)(void*), void*, void*) { return 0; }
int __wrap___cxa_thread_atexit(void (*)(void*), void*, void*) { return 0; }

// Constructors call the runtime while the library loads, so the loader writes the address over this mark beforehand.
volatile union {
  char mark[24];
  void (*function)(const char*, long*);
} kerncheck_dispatch = {"kerncheck dispatch mark"};

#ifdef KERNCHECK_FUNCTIONS

// Every argument of the runtime's is passed as one or two integer words, and none takes more than twelve.
// Python answers in two more, and sets a last one to stop the launcher.
struct Answer {
  long low, high;
};
#define FORWARD(name)                                                                                           \
  Answer name(long a, long b, long c, long d, long e, long f, long g, long h, long i, long j, long k, long l) { \
    long words[15] = {a, b, c, d, e, f, g, h, i, j, k, l};                                                      \
    kerncheck_dispatch.function(#name, words);                                                                  \
    if (words[14]) leave(4, "%s", #name);                                                                       \
    return {words[12], words[13]};                                                                              \
  }
KERNCHECK_FUNCTIONS(FORWARD)

// Torch's CUDA allocator is a pointer to an object. Each of its virtual functions becomes one that Python lacks.
FORWARD(CUDACachingAllocator)
static void* methods[256];
static void** allocator = methods;
#define POINT(name) void* name = &allocator;
KERNCHECK_VARIABLES(POINT)
__attribute__((constructor(101))) static void fill_methods() {
  for (void*& method : methods) method = (void*)CUDACachingAllocator;
}

void* kerncheck_function(const char* wanted) {
#define FIND(name) if (!strcmp(wanted, #name)) return (void*)name;
  KERNCHECK_FUNCTIONS(FIND)
  return nullptr;
}

// The offset of a member of cudaDeviceProp, whose layout differs between releases, or for any other name its size.
long kerncheck_offset(const char* wanted) {
#define LOCATE(name) if (!strcmp(wanted, #name)) return offsetof(cudaDeviceProp, name);
  KERNCHECK_PROPERTIES(LOCATE)
  return sizeof(cudaDeviceProp);
}

static char driver;
void *__real_dlopen(const char*, int), *__real_dlsym(void*, const char*);
int __real_dlclose(void*);
void* __wrap_dlopen(const char* file, int flags) {
  return file && (strstr(file, "libcuda.so") || strstr(file, "libcudart.so")) ? &driver : __real_dlopen(file, flags);
}
int __wrap_dlclose(void* library) { return library == &driver ? 0 : __real_dlclose(library); }
void* __wrap_dlsym(void* library, const char* name) {
  if (library != &driver) return __real_dlsym(library, name);
  return (void*)dlsymInDriver((long)name, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0).low;
}

#else

// Python sets a thirteenth word if it has done the call's work.
#define WATCH(name)                                                                                                   \
  int __real_##name(long, long, long, long, long, long, long, long, long, long, long, long);                          \
  int __wrap_##name(long a, long b, long c, long d, long e, long f, long g, long h, long i, long j, long k, long l) { \
    long words[13] = {a, b, c, d, e, f, g, h, i, j, k, l};                                                            \
    kerncheck_dispatch.function(#name, words);                                                                        \
    return words[12] ? 0 : __real_##name(a, b, c, d, e, f, g, h, i, j, k, l);                                         \
  }
KERNCHECK_WATCHED(WATCH)

int cudaGetLastError(), cudaGetKernel(void**, const void*);
void* kerncheck_kernel(const void* stub) {
  void* kernel = nullptr;
  return cudaGetKernel(&kernel, stub) ? nullptr : kernel;
}
int kerncheck_last_error() { return cudaGetLastError(); }

#endif
}
