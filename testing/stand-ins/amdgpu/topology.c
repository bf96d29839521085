/* The files in which the driver describes the machine: node 0 is a CPU, and the others are GPUs. */
#define _GNU_SOURCE
#include "stand_in.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>

#define TOPOLOGY "/sys/devices/virtual/kfd/kfd/topology/"
#define REAL(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))

enum { PCIE = 2, XGMI = 11, HIDDEN_VRAM = 2 };
enum { NEWEST_DOORBELLS = 2 << 12, SRAM_ECC = 1 << 26, SVM = 1 << 27 };

int gpu_count(void) {
  long count = setting("DEVICES", 2);
  REQUIRE(count <= MAX_GPUS, "the stand-in has at most %d GPUs", MAX_GPUS);
  return count;
}

int compute_units(void) { return setting("UNITS", 110); }
size_t gpu_bytes(void) { return (size_t)setting("MIB", 16384) << 20; }

int gpu_index(uint32_t id) {
  REQUIRE(id - FIRST_GPU_ID < (unsigned)gpu_count(), "there is no GPU %u", id);
  return id - FIRST_GPU_ID;
}

static int link_count(int node) { return node == 0 || setting("PEERS", 1) ? gpu_count() : 1; }

static void describe_gpu(FILE *file, int gpu) {
  int units = compute_units();
  /* An MI300A's identifier is even, and an MI300X's odd. */
  fprintf(file, "gfx_target_version %ld\ndevice_id %d\n", setting("ARCHITECTURE", 90010), 0x74a1 - !!setting("APU", 0));
  fprintf(file, "simd_count %d\ncu_per_simd_array %d\n", 4 * units, units / 2);
  fprintf(file, "capability %d\n", NEWEST_DOORBELLS | SRAM_ECC | (setting("SVM", 1) ? SVM : 0));
  fprintf(file, "location_id %d\ndrm_render_minor %d\n", (gpu + 1) << 8, 128 + gpu);
  fprintf(file, "unique_id %lu\nhive_id %ld\n", 0x123456789abcde0ul + (setting("PARTITIONS", 0) ? 0 : gpu),
          setting("PEERS", 1));
  fprintf(file, "wave_front_size %ld\n", setting("WAVEFRONT", 64));
  fputs("cpu_cores_count 0\nsimd_id_base 2147487744\nmax_waves_per_simd 8\nlds_size_in_kb 64\n"
        "array_count 2\nsimd_arrays_per_engine 1\nsimd_per_cu 4\nmax_slots_scratch_cu 32\nvendor_id 4098\nnum_xcc 1\n"
        "num_sdma_engines 2\nnum_sdma_xgmi_engines 0\nnum_sdma_queues_per_engine 8\nnum_cp_queues 24\n"
        "max_engine_clk_fcompute 1700\nfw_version 150\nsdma_fw_version 20\n",
        file);
}

static bool describe_node(FILE *file, int node, const char *path) {
  int link;
  if (!strcmp(path, "gpu_id")) {
    fprintf(file, "%d\n", node ? FIRST_GPU_ID + node - 1 : 0);
  } else if (!strcmp(path, "properties")) {
    fprintf(file, "mem_banks_count 1\ncaches_count 0\nio_links_count %d\np2p_links_count 0\n", link_count(node));
    if (node) describe_gpu(file, node - 1);
    if (!node) fputs("cpu_cores_count 1\nsimd_count 0\ncpu_core_id_base 0\nmax_engine_clk_ccompute 2000\n", file);
  } else if (!strcmp(path, "mem_banks/0/properties")) {
    fprintf(file, "heap_type %d\nsize_in_bytes %zu\n", node ? HIDDEN_VRAM : 0, node ? gpu_bytes() : 16ul << 30);
  } else if (sscanf(path, "io_links/%d", &link) == 1 && link < link_count(node)) {
    int to = link + (link >= node);
    fprintf(file, "type %d\nnode_from %d\nnode_to %d\nweight 20\nflags 1\n", node && to ? XGMI : PCIE, node, to);
  } else {
    return false;
  }
  return true;
}

static bool describe(FILE *file, const char *path) {
  int node, length = 0;
  if (!strcmp(path, "generation_id")) return fputs("1\n", file) >= 0;
  if (!strcmp(path, "system_properties")) return fputs("platform_oem 0\nplatform_id 0\nplatform_rev 0\n", file) >= 0;
  return sscanf(path, "nodes/%d/%n", &node, &length) == 1 && length && describe_node(file, node, path + length);
}

EXPORTED FILE *fopen(const char *path, const char *mode) {
  if (!starts_with(path, TOPOLOGY)) return REAL(fopen)(path, mode);
  FILE *file = fmemopen(NULL, PAGE, "w+");
  if (describe(file, path + strlen(TOPOLOGY))) return rewind(file), file;
  fclose(file);
  errno = ENOENT;
  return NULL;
}

/* ROCr only counts the entries of this folder. Any real folder serves as its handle. */
static _Thread_local DIR *nodes;
static _Thread_local int nodes_left;

EXPORTED DIR *opendir(const char *path) {
  if (strcmp(path, TOPOLOGY "nodes") != 0) return REAL(opendir)(path);
  nodes_left = 1 + gpu_count();
  return nodes = REAL(opendir)("/");
}

EXPORTED struct dirent *readdir(DIR *folder) {
  static struct dirent node = {.d_name = "node"};
  if (folder != nodes) return REAL(readdir)(folder);
  if (nodes_left--) return &node;
  nodes = NULL;
  return NULL;
}
