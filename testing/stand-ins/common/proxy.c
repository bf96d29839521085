/* Loads x86_64 images, and runs their kernels. */
#define _GNU_SOURCE
#include "proxy.h"
#include "common.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MOST_ARGUMENTS = 256 };

struct proxy {
  void *library;
  int file; /* stays open, as the dynamic loader would take a reused path for the earlier image */
};

/* ---- Loading ---- */

static const Elf64_Ehdr *find_image(const char *file, size_t size) {
  const char *end = file + size - sizeof(Elf64_Ehdr);
  for (const char *at = file + 8; at < end; at += 8) {
    const Elf64_Ehdr *header = (const Elf64_Ehdr *)at;
    if (!memcmp(at, ELFMAG, SELFMAG) && header->e_type == ET_DYN && header->e_machine == EM_X86_64) return header;
  }
  return (const Elf64_Ehdr *)file;
}

static char *map_proxy(const char *path, size_t *size) {
  int source = open(path, O_RDONLY | O_CLOEXEC);
  *size = lseek(source, 0, SEEK_END);
  char *file = mmap(NULL, *size, PROT_READ, MAP_PRIVATE, source, 0);
  REQUIRE(file != MAP_FAILED, "the proxy %s cannot be read", path);
  close(source);
  return file;
}

static int copy_of_image(const char *path) {
  int copy = memfd_create("proxy", MFD_CLOEXEC);
  size_t size;
  char *file = map_proxy(path, &size);
  const char *image = (const char *)find_image(file, size);
  /* Whatever follows the image does no harm. */
  REQUIRE(write(copy, image, file + size - image) >= 0, "the proxy %s cannot be copied", path);
  munmap(file, size);
  return copy;
}

#define EACH_NUMBER(X) X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12) X(13) X(14) X(15)
#define DEFINE(number) \
  static int give_##number(void) { return number; }
#define LIST(number) give_##number,
EACH_NUMBER(DEFINE)
static int (*const GIVE[])(void) = {EACH_NUMBER(LIST)};

static void replace(const struct link_map *map, const char *name, void *function) {
  uintptr_t dynamic[DT_NUM] = {0};
  for (const Elf64_Dyn *entry = map->l_ld; entry->d_tag != DT_NULL; entry++)
    if (entry->d_tag < DT_NUM) dynamic[entry->d_tag] = entry->d_un.d_val;
  const Elf64_Sym *symbols = (const Elf64_Sym *)dynamic[DT_SYMTAB];
  const Elf64_Rela *slots = (const Elf64_Rela *)dynamic[DT_JMPREL];
  for (size_t i = 0; i < dynamic[DT_PLTRELSZ] / sizeof *slots; i++) {
    if (strcmp((const char *)dynamic[DT_STRTAB] + symbols[ELF64_R_SYM(slots[i].r_info)].st_name, name)) continue;
    uintptr_t slot = map->l_addr + slots[i].r_offset, page = getpagesize();
    mprotect((void *)(slot & -page), page, PROT_READ | PROT_WRITE);
    *(void **)slot = function;
  }
}

/* Makes the image's calls of `name` give `number`. */
static void redirect(const struct link_map *map, const char *name, unsigned number) {
  if (number >= sizeof GIVE / sizeof *GIVE) violation("proxy: %s cannot give %u", name, number);
  replace(map, name, GIVE[number]);
}

struct proxy *proxy_open(const char *path, int device_number, int device_count) {
  struct proxy *proxy = malloc(sizeof *proxy);
  proxy->file = copy_of_image(path);
  char name[32];
  snprintf(name, sizeof name, "/proc/self/fd/%d", proxy->file);
  struct link_map *map;
  if (!(proxy->library = dlopen(name, RTLD_NOW)) || dlinfo(proxy->library, RTLD_DI_LINKMAP, &map))
    violation("proxy: %s: %s", path, dlerror());
  redirect(map, "omp_get_device_num", device_number);
  redirect(map, "omp_get_num_devices", device_count);
  redirect(map, "omp_get_initial_device", device_count);
  redirect(map, "omp_is_initial_device", 0);
  for (const struct replacement *each = FLANG_RUNTIME; each->name; each++) replace(map, each->name, each->function);
  return proxy;
}

struct proxy *proxy_open_listed(proxy_test *suits, const void *subject, int device_number, int device_count) {
  char *list = strdup(text_setting("PROXIES") ? text_setting("PROXIES") : ""), *rest;
  struct proxy *proxy = NULL;
  for (char *path = strtok_r(list, ":", &rest); path && !proxy; path = strtok_r(NULL, ":", &rest)) {
    size_t size;
    char *file = map_proxy(path, &size);
    if (suits(file, size, subject)) proxy = proxy_open(path, device_number, device_count);
    munmap(file, size);
  }
  free(list);
  return proxy;
}

void proxy_close(struct proxy *proxy) {
  char name[32];
  snprintf(name, sizeof name, "/proc/self/fd/%d", proxy->file);
  dlclose(proxy->library);
  /* An image with unique C++ symbols stays loaded, and then keeps its path. */
  if (!dlopen(name, RTLD_NOW | RTLD_NOLOAD)) close(proxy->file);
  free(proxy);
}

void *proxy_symbol(struct proxy *proxy, const char *name, size_t *size) {
  void *address = dlsym(proxy->library, name);
  Dl_info info;
  const Elf64_Sym *symbol;
  if (address && size)
    *size = dladdr1(address, &info, (void **)&symbol, RTLD_DL_SYMENT) && symbol ? symbol->st_size : 0;
  return address;
}

void *proxy_entry(struct proxy *proxy, const char *name) {
  char entry_name[strlen(name) + sizeof ".omp_offloading.entry."];
  sprintf(entry_name, ".omp_offloading.entry.%s", name);
  void *symbol = dlsym(proxy->library, name), **entry = dlsym(proxy->library, entry_name);
  return symbol ? symbol : entry ? *entry : NULL;
}

bool proxy_defines(struct proxy *proxy, const void *address) {
  Dl_info info;
  struct link_map *own, *found;
  return !dlinfo(proxy->library, RTLD_DI_LINKMAP, &own) && dladdr1(address, &info, (void **)&found, RTLD_DL_LINKMAP) &&
         found == own;
}

/* ---- Running ---- */

/* A structure this large is passed on the stack, just as the arguments after the sixth are. */
struct stacked {
  uint64_t words[MOST_ARGUMENTS - 6];
};
typedef void kernel_function(uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, struct stacked);

void call_with_words(void *function, const uint64_t *arguments, size_t count) {
  if (count > MOST_ARGUMENTS)
    violation("proxy: a kernel has %zu arguments, and the limit is %d", count, MOST_ARGUMENTS);
  struct {
    uint64_t first[6];
    struct stacked rest;
  } words = {0};
  memcpy(&words, arguments, count * sizeof *arguments);
  const uint64_t *first = words.first;
  ((kernel_function *)function)(first[0], first[1], first[2], first[3], first[4], first[5], words.rest);
}

static struct {
  pthread_mutex_t turn;
  sem_t posted, finished;
  void *kernel;
  const uint64_t *arguments;
  size_t count;
} job = {.turn = PTHREAD_MUTEX_INITIALIZER};

static void await(sem_t *semaphore) {
  while (sem_wait(semaphore)) {
  }
}

static void *serve(void *unused) {
  for (;;) {
    await(&job.posted);
    call_with_words(job.kernel, job.arguments, job.count);
    sem_post(&job.finished);
  }
  return unused;
}

static void start_thread(void) {
  pthread_t thread;
  if (sem_init(&job.posted, 0, 0) || sem_init(&job.finished, 0, 0) || pthread_create(&thread, NULL, serve, NULL))
    violation("proxy: cannot start a thread");
}

void proxy_call(void *kernel, const uint64_t *arguments, size_t count) {
  static pthread_once_t started = PTHREAD_ONCE_INIT;
  pthread_once(&started, start_thread);
  pthread_mutex_lock(&job.turn);
  job.kernel = kernel, job.arguments = arguments, job.count = count;
  sem_post(&job.posted);
  await(&job.finished);
  pthread_mutex_unlock(&job.turn);
}

void proxy_call_with_array(void *kernel, const uint64_t *arguments, size_t count) {
  const uint64_t *pointers[count + 1];
  for (size_t i = 0; i < count; i++) pointers[i] = &arguments[i];
  uint64_t array = (uintptr_t)pointers;
  proxy_call(kernel, &array, 1);
}
