/* Lets a stand-in driver run kernels: each is replaced by the kernel of the same name in an x86_64 build of the same
 * source file. A failure ends the process with a message. */
#ifndef STAND_IN_PROXY_H
#define STAND_IN_PROXY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct proxy;

/* Loads a private copy of the image inside the executable or library at `path`, or of the file itself if it holds none.
 * Its kernels see the given results of omp_get_device_num and omp_get_num_devices, each below 16. */
struct proxy *proxy_open(const char *path, int device_number, int device_count);
/* The same for the first file in the setting PROXIES whose bytes pass the test. Null if there is none. */
typedef bool proxy_test(const char *bytes, size_t size, const void *subject);
struct proxy *proxy_open_listed(proxy_test *suits, const void *subject, int device_number, int device_count);
void proxy_close(struct proxy *proxy);

/* A kernel or variable, or null. `size` may be null. */
void *proxy_symbol(struct proxy *proxy, const char *name, size_t *size);
/* The same, also for what Clang 14 hides: an entry, which it does not hide, begins with the address. */
void *proxy_entry(struct proxy *proxy, const char *name);
/* Whether the address is in the image itself, and not in a library that it needs. */
bool proxy_defines(struct proxy *proxy, const void *address);

/* Runs a kernel to its end, one at a time, on a thread that is in none of the program's parallel regions. */
void proxy_call(void *kernel, const uint64_t *arguments, size_t count);
/* The same for Clang 23's CPU kernels, which take an array of pointers to the arguments. */
void proxy_call_with_array(void *kernel, const uint64_t *arguments, size_t count);

/* Calls a function on this thread. */
void call_with_words(void *function, const uint64_t *arguments, size_t count);

/* A function that a twin imports, and what it gets instead. A list ends with a null name. */
struct replacement {
  const char *name;
  void *function;
};
extern const struct replacement FLANG_RUNTIME[];

#endif
