/* With WITHOUT_KEYS in the environment, takes every protection key before the checker can. It then watches the host as
 * it does on a processor that has none. */
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static void take_all_keys(int argc, char **argv, char **environment) {
  for (; *environment; environment++)
    if (strcmp(*environment, "WITHOUT_KEYS=1") == 0)
      while (syscall(SYS_pkey_alloc, 0, 0) > 0);
}
__attribute__((used, section(".preinit_array"))) static void (*take_keys_early)(int, char **, char **) = take_all_keys;
