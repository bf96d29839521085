/* Code objects, as ROCr has laid them out in a GPU's memory. They are read apart from the plugin's own reader, so as to
 * check that. */
#define _GNU_SOURCE
#include "stand_in.h"

#include <elf.h>

enum { METADATA_NOTE = 32 };

static struct image *images;

/* ---- MessagePack, as far as LLVM writes it ---- */

typedef const uint8_t *item;

struct head {
  enum { NUMBER, TEXT, ARRAY, MAP } kind;
  /* The number, or how many bytes, items or pairs follow. */
  uint64_t value;
  item contents;
};

static struct head head_of(item at) {
  static const struct {
    uint8_t code, kind, bytes;
  } LONG_FORMS[] = {{0xcc, NUMBER, 1}, {0xcd, NUMBER, 2}, {0xce, NUMBER, 4}, {0xcf, NUMBER, 8}, {0xd9, TEXT, 1},
                    {0xda, TEXT, 2},   {0xdc, ARRAY, 2},  {0xdd, ARRAY, 4},  {0xde, MAP, 2}};
  uint8_t code = *at++;
  if (code < 0x80) return (struct head){NUMBER, code, at};
  if (code < 0xa0) return (struct head){code < 0x90 ? MAP : ARRAY, code & 0xf, at};
  if (code < 0xc0) return (struct head){TEXT, code & 0x1f, at};
  if (code == 0xc2 || code == 0xc3) return (struct head){NUMBER, code & 1, at};
  for (size_t i = 0; i < sizeof LONG_FORMS / sizeof *LONG_FORMS; i++) {
    if (LONG_FORMS[i].code != code) continue;
    struct head head = {LONG_FORMS[i].kind, 0, at + LONG_FORMS[i].bytes};
    while (at < head.contents) head.value = head.value << 8 | *at++;
    return head;
  }
  violation("the metadata has an item of type %#x", code);
}

static item after(item at) {
  struct head head = head_of(at);
  at = head.contents + (head.kind == TEXT ? head.value : 0);
  for (uint64_t left = head.kind == MAP ? 2 * head.value : head.kind == ARRAY ? head.value : 0; left; left--) {
    at = after(at);
  }
  return at;
}

/* A missing key reads as zero, or as empty. */
static struct head field(item map, const char *name) {
  item at = head_of(map).contents;
  for (uint64_t left = head_of(map).value; left; left--, at = after(after(at))) {
    struct head key = head_of(at);
    if (key.value == strlen(name) && !memcmp(key.contents, name, key.value)) return head_of(after(at));
  }
  return (struct head){NUMBER, 0, map};
}

/* ---- Images ---- */

static struct kernel read_kernel(struct image *image, item map) {
  struct head name = field(map, ".name"), parameters = field(map, ".args");
  struct kernel kernel = {
      .image = image,
      .name = strndup((const char *)name.contents, name.value),
      .argument_bytes = field(map, ".kernarg_segment_size").value,
      .shared_bytes = field(map, ".group_segment_fixed_size").value,
      .stack_bytes = field(map, ".private_segment_fixed_size").value,
      .max_threads = field(map, ".max_flat_workgroup_size").value,
      .has_dynamic_stack = field(map, ".uses_dynamic_stack").value,
      .parameters = zeroed(parameters.value * sizeof(struct parameter)),
  };
  for (item at = parameters.contents; kernel.parameter_count < parameters.value; at = after(at)) {
    struct parameter *parameter = &kernel.parameters[kernel.parameter_count++];
    struct head kind = field(at, ".value_kind");
    snprintf(parameter->kind, sizeof parameter->kind, "%.*s", (int)kind.value, kind.contents);
    parameter->offset = field(at, ".offset").value;
    parameter->size = field(at, ".size").value;
    kernel.explicit_count += !starts_with(parameter->kind, "hidden_");
  }
  kernel.object = (uintptr_t)find_global(image, kernel.name, ".kd")->address;
  return kernel;
}

static void read_kernels(struct image *image, const Elf64_Nhdr *note) {
  REQUIRE(note->n_type == METADATA_NOTE, "the code object's first note is not its metadata");
  struct head kernels = field((item)(note + 1) + round_up(note->n_namesz, 4), "amdhsa.kernels");
  image->kernels = zeroed(kernels.value * sizeof *image->kernels);
  for (item at = kernels.contents; image->kernel_count < kernels.value; at = after(at)) {
    image->kernels[image->kernel_count++] = read_kernel(image, at);
  }
}

static void read_globals(struct image *image, const Elf64_Dyn *entry) {
  char *tables[DT_NUM] = {0};
  for (; entry->d_tag != DT_NULL; entry++) {
    if (entry->d_tag < DT_NUM) tables[entry->d_tag] = image->start + entry->d_un.d_ptr;
  }
  const Elf64_Sym *symbols = (const Elf64_Sym *)tables[DT_SYMTAB];
  uint32_t count = ((const uint32_t *)tables[DT_HASH])[1];
  image->globals = zeroed(count * sizeof *image->globals);
  for (const Elf64_Sym *symbol = symbols; symbol < symbols + count; symbol++) {
    if (ELF64_ST_TYPE(symbol->st_info) != STT_OBJECT) continue;
    char *address = image->start + symbol->st_value;
    image->globals[image->global_count++] = (struct global){
        .name = strdup(tables[DT_STRTAB] + symbol->st_name),
        .address = address,
        .size = symbol->st_size,
        .agreed = memcpy(zeroed(symbol->st_size), address, symbol->st_size),
    };
  }
}

static const void *segment(const struct image *image, uint32_t type) {
  const Elf64_Ehdr *header = (const Elf64_Ehdr *)image->start;
  const Elf64_Phdr *segments = (const Elf64_Phdr *)(image->start + header->e_phoff);
  for (int i = 0; i < header->e_phnum; i++) {
    if (segments[i].p_type == type) return image->start + segments[i].p_vaddr;
  }
  violation("the code object has no segment of type %u", type);
}

void notice_image(uint64_t address) {
  char *start = (char *)(address & -PAGE);
  while (memcmp(start, ELFMAG, SELFMAG) != 0) start -= PAGE;
  forget_images((uintptr_t)start, address - (uintptr_t)start);
  struct image *image = zeroed(sizeof *image);
  *image = (struct image){.next = images, .gpu = owner_of(address), .start = start};
  read_globals(image, segment(image, PT_DYNAMIC));
  read_kernels(image, segment(image, PT_NOTE));
  images = image;
}

void forget_images(uint64_t start, size_t size) {
  for (struct image **link = &images; *link;) {
    if ((uintptr_t)(*link)->start - start < size) {
      *link = (*link)->next;
    } else {
      link = &(*link)->next;
    }
  }
}

struct kernel *kernel_at(uint64_t object) {
  for (struct image *image = images; image; image = image->next) {
    for (struct kernel *kernel = image->kernels; kernel < image->kernels + image->kernel_count; kernel++) {
      if (kernel->object == object) return kernel;
    }
  }
  return NULL;
}

struct kernel *kernel_named(const struct image *image, const char *name) {
  for (struct kernel *kernel = image->kernels; kernel < image->kernels + image->kernel_count; kernel++) {
    if (!strcmp(kernel->name, name)) return kernel;
  }
  return NULL;
}

struct global *find_global(const struct image *image, const char *name, const char *suffix) {
  for (struct global *global = image->globals; global < image->globals + image->global_count; global++) {
    if (is_joined(global->name, name, suffix)) return global;
  }
  return NULL;
}
