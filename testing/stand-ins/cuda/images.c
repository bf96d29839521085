/* Modules: the symbols of a real cubin, backed by the same program's x86_64 image. */
#define _GNU_SOURCE
#include "proxy.h"
#include "stand_in.h"

#include <elf.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* Records in a kernel's .nv.info section. */
enum { SIZED_RECORD = 4, INFO_MAX_THREADS = 0x05, INFO_PARAMETER_BYTES = 0x19 };
enum { SYMBOL_IS_KERNEL = 0x10 };

static const char *map_file(int file, size_t *size) {
  struct stat status;
  REQUIRE(fstat(file, &status) == 0, "a file cannot be opened");
  *size = status.st_size;
  return mmap(NULL, *size, PROT_READ, MAP_PRIVATE, file, 0);
}

/* CUDA_STAND_IN_PTXAS plays the driver's compiler. Gives null for PTX that it refuses. */
static const void *compile_ptx(const char *text) {
  int source = memfd_create("ptx", 0), cubin = memfd_create("cubin", 0);
  char command[128];
  dprintf(source, "%s", text);
  snprintf(command, sizeof command, "\"$CUDA_STAND_IN_PTXAS\" -arch sm_%d /dev/fd/%d -o /dev/fd/%d 2>/dev/null",
           architecture(), source, cubin);
  size_t size;
  const void *image = system(command) == 0 ? map_file(cubin, &size) : NULL;
  close(source);
  close(cubin);
  return image;
}

static const Elf64_Shdr *sections_of(const char *image) {
  return (const Elf64_Shdr *)(image + ((const Elf64_Ehdr *)image)->e_shoff);
}

static const Elf64_Shdr *find_section(const char *image, const char *prefix, const char *rest) {
  const Elf64_Ehdr *header = (const Elf64_Ehdr *)image;
  const Elf64_Shdr *sections = sections_of(image);
  for (int i = 0; i < header->e_shnum; i++) {
    const char *name = image + sections[header->e_shstrndx].sh_offset + sections[i].sh_name;
    if (is_joined(name, prefix, rest)) return &sections[i];
  }
  return NULL;
}

static struct CUfunc_st read_kernel(CUmodule module, const char *name) {
  struct CUfunc_st kernel = {.name = name, .module = module, .max_threads = setting("MAX_THREADS", MAX_THREADS)};
  const Elf64_Shdr *shared = find_section(module->image, ".nv.shared.", name);
  kernel.static_shared_bytes = shared ? shared->sh_size : 0;
  kernel.dynamic_shared_limit = PLAIN_SHARED_BYTES - kernel.static_shared_bytes;
  const Elf64_Shdr *info = find_section(module->image, ".nv.info.", name);
  for (size_t offset = 0; info && offset < info->sh_size;) {
    const struct {
      uint8_t format, attribute;
      uint16_t value;
      int32_t words[];
    } *record = (const void *)(module->image + info->sh_offset + offset);
    if (record->attribute == INFO_PARAMETER_BYTES) kernel.parameter_bytes = record->value;
    if (record->attribute == INFO_MAX_THREADS && record->words[0] < kernel.max_threads) {
      kernel.max_threads = record->words[0];
    }
    offset += sizeof *record + (record->format == SIZED_RECORD ? record->value : 0);
  }
  return kernel;
}

static void read_symbols(CUmodule module) {
  const Elf64_Shdr *sections = sections_of(module->image), *table = find_section(module->image, ".symtab", "");
  const Elf64_Sym *symbols = (const Elf64_Sym *)(module->image + table->sh_offset);
  size_t count = table->sh_size / sizeof *symbols;
  module->globals = zeroed(count * sizeof *module->globals);
  module->kernels = zeroed(count * sizeof *module->kernels);
  for (const Elf64_Sym *symbol = symbols; symbol < symbols + count; symbol++) {
    const char *name = module->image + sections[table->sh_link].sh_offset + symbol->st_name;
    if (symbol->st_shndx == SHN_UNDEF || symbol->st_shndx >= SHN_LORESERVE) continue;
    const Elf64_Shdr *home = &sections[symbol->st_shndx];
    if (ELF64_ST_TYPE(symbol->st_info) == STT_FUNC && symbol->st_other & SYMBOL_IS_KERNEL) {
      module->kernels[module->kernel_count++] = read_kernel(module, name);
    } else if (ELF64_ST_TYPE(symbol->st_info) == STT_OBJECT && symbol->st_size) {
      const char *initial = home->sh_type == SHT_NOBITS ? NULL : module->image + home->sh_offset + symbol->st_value;
      module->globals[module->global_count++] =
          (struct global){.name = name, .size = symbol->st_size, .initial = initial};
    }
  }
}

/* Like the driver, it trusts the headers for the image's size. */
static CUresult read_cubin(CUmodule module, const Elf64_Ehdr *header) {
  REQUIRE((uintptr_t)header % 8 == 0, "the image is not aligned");
  if (header->e_machine != EM_CUDA) return CUDA_ERROR_INVALID_IMAGE;
  int built = (header->e_ident[EI_ABIVERSION] < 8 ? header->e_flags : header->e_flags >> 8) & 0xff;
  if (built / 10 != architecture() / 10 || built > architecture()) return CUDA_ERROR_NO_BINARY_FOR_GPU;
  size_t size = header->e_shoff + header->e_shnum * sizeof(Elf64_Shdr);
  module->image = memcpy(zeroed(size), header, size);
  read_symbols(module);
  return CUDA_SUCCESS;
}

static bool names_every_kernel(const char *bytes, size_t size, const void *subject) {
  const struct CUmod_st *module = subject;
  bool all = true;
  for (CUfunction kernel = module->kernels; kernel < module->kernels + module->kernel_count; kernel++) {
    all &= starts_with(kernel->name, "nvptx$") || memmem(bytes, size, kernel->name, strlen(kernel->name) + 1);
  }
  return all;
}

static void write_log(unsigned count, const unsigned *options, void **values) {
  char *log = NULL;
  size_t capacity = 0;
  for (unsigned i = 0; i < count; i++) {
    if (options[i] == CU_JIT_ERROR_LOG_BUFFER) log = values[i];
    if (options[i] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES) capacity = (size_t)values[i];
  }
  snprintf(log, capacity, "ptxas refused\nthe text\n");
}

CUresult cuModuleLoadDataEx(CUmodule *loaded, const void *image, unsigned count, unsigned *options, void **values) {
  ENTER(NEEDS_CONTEXT);
  if (memcmp(image, ELFMAG, SELFMAG) != 0 && !(image = compile_ptx(image))) {
    write_log(count, options, values);
    return CUDA_ERROR_INVALID_PTX;
  }
  CUmodule module = zeroed(sizeof *module);
  module->context = current;
  CUresult status = read_cubin(module, image);
  if (status) return status;
  /* The loader's lock must not be taken under ours. */
  unlock();
  /* Kernels that are not OpenMP's need none: they are checked, not run. */
  module->proxy = proxy_open_listed(names_every_kernel, module, module->context->ordinal, device_count());
  lock();
  *loaded = module;
  return CUDA_SUCCESS;
}

void check_module(CUmodule module) {
  REQUIRE(module->image, "a module was used after it was unloaded");
  REQUIRE(module->context == current, "a module was used while another device's context was current");
}

CUresult cuModuleUnload(CUmodule module) {
  ENTER(NEEDS_CONTEXT);
  check_module(module);
  REQUIRE(!is_running(module), "a module was unloaded while its kernel was pending");
  REQUIRE(module->is_destructed || !has_global_like(module, "__fini_array_object_"), "the destructors did not run");
  for (struct global *global = module->globals; global < module->globals + module->global_count; global++) {
    if (global->address && block_at(global->address)) remove_block(block_at(global->address));
  }
  free(module->image);
  module->image = NULL;
  unlock();
  if (module->proxy) proxy_close(module->proxy);
  lock();
  return CUDA_SUCCESS;
}

bool has_global_like(CUmodule module, const char *prefix) {
  for (size_t i = 0; i < module->global_count; i++) {
    if (starts_with(module->globals[i].name, prefix)) return true;
  }
  return false;
}

struct global *find_global(CUmodule module, const char *name, const char *suffix) {
  for (struct global *global = module->globals; global < module->globals + module->global_count; global++) {
    if (is_joined(global->name, name, suffix)) return global;
  }
  return NULL;
}

static void *twin(CUmodule module, const char *name) { return module->proxy ? proxy_entry(module->proxy, name) : NULL; }

/* The program's variables are the proxy's. The device runtime's are made here. */
static void place(CUmodule module, struct global *global) {
  bool is_runtimes = starts_with(global->name, "__omp_rtl_") || starts_with(global->name, "__init_array_") ||
                     starts_with(global->name, "__fini_array_");
  global->address = is_runtimes ? NULL : twin(module, global->name);
  if (!global->address) {
    global->address = device_memory(global->size, ALIGNMENT);
    expose_device(true);
    memset(global->address, 0, global->size);
    if (global->initial) memcpy(global->address, global->initial, global->size);
    /* A constructor's or destructor's address is that of its record here. */
    if (strstr(global->name, "_array_object_")) memcpy(global->address, &global, sizeof global);
    expose_device(false);
  }
  add_block(global->address, global->size, GLOBAL);
  /* The plugin follows this pointer, and never asks for the global that it leads to. */
  if (strcmp(global->name, "__llvm_libc_rpc_client") != 0 || is_device_address(global->address)) return;
  for (struct global *other = module->globals; other < module->globals + module->global_count; other++) {
    if (!other->address && twin(module, other->name) == *(void **)global->address) place(module, other);
  }
}

CUresult cuModuleGetGlobal_v2(CUdeviceptr *address, size_t *size, CUmodule module, const char *name) {
  ENTER(NEEDS_CONTEXT);
  check_module(module);
  struct global *global = find_global(module, name, "");
  if (!global) return CUDA_ERROR_NOT_FOUND;
  if (!global->address) place(module, global);
  if (address) *address = (CUdeviceptr)global->address;
  if (size) *size = global->size;
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  ENTER(NEEDS_CONTEXT);
  check_module(module);
  for (CUfunction kernel = module->kernels; kernel < module->kernels + module->kernel_count; kernel++) {
    if (strcmp(kernel->name, name) != 0) continue;
    kernel->body = twin(module, name);
    REQUIRE(kernel->body || !starts_with(name, "__omp_offloading_"), "no proxy has %s", name);
    *function = kernel;
    return CUDA_SUCCESS;
  }
  return CUDA_ERROR_NOT_FOUND;
}
