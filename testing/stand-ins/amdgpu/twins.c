/* Runs a kernel's twin from the proxy. ROCr decides where an image's variables lie, and the proxy has its own, so their
 * values are carried over before and after each kernel, and addresses are translated. */
#define _GNU_SOURCE
#include "proxy.h"
#include "stand_in.h"

static bool names_every_kernel(const char *bytes, size_t size, const void *subject) {
  const struct image *image = subject;
  bool all = true;
  for (const struct kernel *kernel = image->kernels; kernel < image->kernels + image->kernel_count; kernel++) {
    all &= starts_with(kernel->name, "amdgcn.") || memmem(bytes, size, kernel->name, strlen(kernel->name) + 1);
  }
  return all;
}

static void add_alias(struct image *image, uint64_t on_gpu, uint64_t in_proxy, size_t size) {
  image->aliases[image->alias_count++] = (struct alias){{on_gpu, in_proxy}, size};
}

static void open_proxy(struct image *image) {
  struct device_environment numbers = {.device_number = image->gpu, .device_count = gpu_count()};
  const struct global *environment = find_global(image, "__omp_rtl_device_environment", "");
  if (environment) memcpy(&numbers, environment->address, offsetof(struct device_environment, clock));
  image->proxy = proxy_open_listed(names_every_kernel, image, numbers.device_number, numbers.device_count);
  image->aliases = zeroed(2 * image->global_count * sizeof *image->aliases);
  if (!image->proxy) return;
  for (struct global *global = image->globals; global < image->globals + image->global_count; global++) {
    char *twin = proxy_entry(image->proxy, global->name);
    bool is_runtimes = strstr(global->name, "_environment") || starts_with(global->name, "__omp_rtl_");
    if (!twin || is_runtimes || !proxy_defines(image->proxy, twin)) continue;
    global->twin = twin;
    add_alias(image, (uintptr_t)global->address, (uintptr_t)twin, global->size);
    /* It holds the address of an `indirect` function. */
    if (starts_with(global->name, "__omp_offloading_") && global->size == sizeof(uint64_t)) {
      add_alias(image, *(uint64_t *)global->address, *(uint64_t *)twin, 1);
    }
  }
}

/* Any word that is no address on the other side stays as it is. */
static uint64_t translate(const struct image *image, uint64_t word, enum side to) {
  for (const struct alias *alias = image->aliases; alias < image->aliases + image->alias_count; alias++) {
    if (word - alias->start[!to] < alias->size) return alias->start[to] + (word - alias->start[!to]);
  }
  return word;
}

/* A word goes to the twin if it has changed on the GPU, and else comes from there. So the first call also brings the
 * work of the proxy's constructors. A constant is read-only there, and is never written. */
static void reconcile_word(const struct image *image, const struct global *global, size_t at) {
  size_t size = global->size - at < sizeof(uint64_t) ? global->size - at : sizeof(uint64_t);
  uint64_t real = 0, twin = 0;
  memcpy(&real, global->address + at, size);
  memcpy(&twin, global->twin + at, size);
  if (memcmp(&real, global->agreed + at, size) == 0) {
    real = translate(image, twin, ON_GPU);
    memcpy(global->address + at, &real, size);
  } else if (translate(image, real, IN_PROXY) != twin) {
    twin = translate(image, real, IN_PROXY);
    memcpy(global->twin + at, &twin, size);
  }
  memcpy(global->agreed + at, &real, size);
}

static void reconcile(const struct image *image) {
  for (const struct global *global = image->globals; global < image->globals + image->global_count; global++) {
    if (!global->twin) continue;
    if (memcmp(global->address, global->agreed, global->size) || memcmp(global->twin, global->agreed, global->size)) {
      for (size_t at = 0; at < global->size; at += sizeof(uint64_t)) reconcile_word(image, global, at);
    }
  }
}

void run_twin(struct image *image, const struct runtime_launch *launch) {
  if (!image->aliases) open_proxy(image);
  void *body = image->proxy ? proxy_entry(image->proxy, launch->name) : NULL;
  REQUIRE(body || !starts_with(launch->name, "__omp_offloading_"), "no proxy has %s", launch->name);
  uint64_t arguments[launch->count + 1];
  for (size_t i = 0; i < launch->count; i++) arguments[i] = translate(image, launch->arguments[i], IN_PROXY);
  reconcile(image);
  if (body) (is_from_clang_23(launch) ? proxy_call_with_array : proxy_call)(body, arguments, launch->count);
  reconcile(image);
}
