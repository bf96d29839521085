/* client PLUGIN IMAGE [SHARED_BYTES [KERNEL]]: loads an image on the first device, prints its rank, and unloads it.
 * With a size, it also launches the kernel, by default `work`. A failure prints the plugin's cause. */
#define _GNU_SOURCE
#include "omptarget_plugin.h"

#include <dlfcn.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>

static void *plugin;

#define CALL(name) ((__typeof__(__tgt_rtl_##name) *)dlsym(plugin, "__tgt_rtl_" #name))

static void require(int condition) {
  if (!condition) errx(2, "%s", CALL(last_error)() ? CALL(last_error)() : "the image is not the plugin's");
}

int main(int argc, char **argv) {
  static char bytes[1 << 20];
  FILE *file = fopen(argv[2], "r");
  if (!(plugin = dlopen(argv[1], RTLD_NOW)) || !file) errx(3, "cannot open the plugin or the image");
  __tgt_offload_entry entry = {.name = argc > 4 ? argv[4] : "work"};
  __tgt_device_image image = {bytes, bytes + fread(bytes, 1, sizeof bytes, file), &entry, &entry + 1};
  require(CALL(is_valid_binary)(&image));
  int rank = CALL(rank_binary)(0, &image);
  require(rank > 0);
  CALL(set_device_number)(0, 3, 5);
  require(CALL(init_device)(0) == TGT_SUCCESS);
  __tgt_target_table *table = CALL(load_binary)(0, &image);
  require(table != NULL);
  if (argc > 3) {
    __tgt_async_info queue = {0};
    __tgt_launch launch = {.size = sizeof launch,
                           .flags = TGT_LAUNCH_SHARED_OR_GLOBAL,
                           .arguments = (uint64_t[]){0, 1},
                           .count = 2,
                           .environment_index = 0,
                           .dynamic_shared_bytes = atoi(argv[3])};
    require(CALL(run_kernel)(0, table->entries_begin->addr, &launch, &queue) == TGT_SUCCESS);
    require(CALL(synchronize)(0, &queue) == TGT_SUCCESS);
  }
  require(CALL(unload_binary)(0, table) == TGT_SUCCESS);
  printf("rank %d\n", rank);
}
