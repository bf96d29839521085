// The structures and constants of ffi/ agree with what each compiler emits. The program watches its own calls.
// FLAGS: -g
// NEEDS: loader
#include "abi.h"
#include "cases.h"
#include <elf.h>

static __tgt_bin_desc *binary;

void __tgt_register_lib(__tgt_bin_desc *registered) { RUNTIME(__tgt_register_lib)(binary = registered); }

static struct {
  ident_t place;
  int count;
  void *bases[8], *begins[8];
  int64_t sizes[8], types[8];
  map_name_t first_name;
  __tgt_non_contig dimensions[3];
  __tgt_kernel_arguments launch;
} seen;

static void note(ident_t *place, int count, void **bases, void **begins, int64_t *sizes, int64_t *types,
                 map_name_t *names) {
  seen.place = *place, seen.count = count, seen.first_name = names[0];
  for (int i = 0; i < count; i++)
    seen.bases[i] = bases[i], seen.begins[i] = begins[i], seen.sizes[i] = sizes[i], seen.types[i] = types[i];
  if (types[0] & TGT_MAP_NON_CONTIG) memcpy(seen.dimensions, begins[0], sizeof seen.dimensions);
}

#define WATCH(function)                                                                                \
  void function(ident_t *place, int64_t device, int count, void **bases, void **begins, int64_t *sizes, \
                int64_t *types, map_name_t *names, __tgt_mapper_fn *mappers) {                          \
    note(place, count, bases, begins, sizes, types, names);                                            \
    RUNTIME(function)(place, device, count, bases, begins, sizes, types, names, mappers);              \
  }
WATCH(__tgt_target_data_begin_mapper)
WATCH(__tgt_target_data_end_mapper)
WATCH(__tgt_target_data_update_mapper)

int __tgt_target_kernel(ident_t *place, int64_t device, int teams, int threads, void *region,
                        __tgt_kernel_arguments *arguments) {
  __tgt_kernel_arguments_v1 *common = &arguments->common;
  memcpy(&seen.launch, arguments, common->version == 1 ? sizeof *common : sizeof *arguments);
  note(place, common->count, common->bases, common->begins, common->sizes, common->types, common->names);
  return RUNTIME(__tgt_target_kernel)(place, device, teams, threads, region, arguments);
}

#pragma omp declare target
double exported[5];
#pragma omp end declare target

// PASSES-ON-HOST:
CASE(descriptor_image_and_entries) {
  EXPECT(binary->image_count, 1);
  __tgt_device_image *image = binary->images;
  CHECK(image->entries_begin == binary->entries_begin && image->entries_end == binary->entries_end);
  const char *bytes = image->start;
  if (__clang_major__ >= 15 && __clang_major__ <= 17) {
    const __tgt_container_header *header = image->start;
    CHECK(memcmp(header->magic, "\x10\xff\x10\xad", 4) == 0 && header->version == 1);
    EXPECT(header->size, (char *)image->end - bytes);
    EXPECT(header->entry_size, sizeof(__tgt_container_entry));
    const __tgt_container_entry *entry = (const void *)(bytes + header->entry_offset);
    CHECK(entry->image_kind == 1 && entry->offload_kind == 1);
    CHECK(entry->image_offset + entry->image_size <= header->size);
    bytes += entry->image_offset;
  }
  CHECK(memcmp(bytes, ELFMAG, SELFMAG) == 0);

  int found = 0;
#if __clang_major__ >= 20
  for (__tgt_offload_entry_v1 *e = (void *)binary->entries_begin; e != (void *)binary->entries_end; e++) {
    CHECK(e->reserved == 0 && e->version == 1 && e->kind == TGT_ENTRY_KIND_OPENMP);
    found += e->address == exported && !strcmp(e->name, "exported") && e->size == sizeof exported && !e->flags;
  }
#else
  for (__tgt_offload_entry *e = binary->entries_begin; e != binary->entries_end; e++)
    found += e->addr == exported && !strcmp(e->name, "exported") && e->size == sizeof exported && !e->flags;
#endif
  EXPECT(found, 1);
}

// PASSES-ON-HOST:
CASE(places_names_and_map_types) {
  struct {
    int *pointer, first, second;
  } s = {sequence(2, 0)};
  int x = 0, *p = &x;
  char line[32];
#pragma omp target enter data map(always, close, to : x)
  snprintf(line, sizeof line, ";%d;", __LINE__ - 1);
  CHECK(strstr(seen.place.text, "layouts.c;places_names_and_map_types;") && strstr(seen.place.text, line));
  EXPECT(seen.place.length, __clang_major__ == 13 ? 0 : strlen(seen.place.text));
  CHECK(strncmp(seen.first_name, ";x;", 3) == 0);
  EXPECT(seen.types[0], TGT_MAP_ALWAYS | TGT_MAP_CLOSE | TGT_MAP_TO);
#pragma omp target update from(present : x)
  EXPECT(seen.types[0], TGT_MAP_PRESENT | TGT_MAP_FROM);
#pragma omp target data use_device_ptr(p)
  EXPECT(seen.types[0], TGT_MAP_RETURN_PARAM);
#if __clang_major__ >= 14
#pragma omp target data map(ompx_hold, alloc : x)
  EXPECT(seen.types[0], TGT_MAP_OMPX_HOLD);
#endif
#pragma omp target exit data map(delete : x)
  EXPECT(seen.types[0], TGT_MAP_DELETE);
#pragma omp target enter data map(alloc : s.first, s.second)
  EXPECT(seen.types[2], TGT_MAP_MEMBER_OF & -TGT_MAP_MEMBER_OF);
#pragma omp target exit data map(release : s.first, s.second)
#pragma omp target enter data map(alloc : s.pointer[0:2])
  EXPECT(seen.types[seen.count - 1] & ~TGT_MAP_MEMBER_OF, __clang_major__ >= 22 ? TGT_MAP_ATTACH : TGT_MAP_PTR_AND_OBJ);
}

// PASSES-ON-HOST:
CASE(strided_sections) {
  int a[6][8];
#pragma omp target update to(a[2:3][0:4:2])
  EXPECT(seen.types[0], TGT_MAP_NON_CONTIG | TGT_MAP_TO);
  CHECK(seen.dimensions[0].count == 3 && seen.dimensions[0].stride == sizeof a[0]);
  CHECK(seen.dimensions[1].count == 4 && seen.dimensions[1].stride == 2 * sizeof(int));
  EXPECT(seen.dimensions[0].offset, __clang_major__ >= 23 ? 2 * sizeof a[0] : 2);
}

// RELEASES: 15-
// PASSES-ON-HOST:
CASE(launch_arguments) {
  int value = 7, private[3] = {0}, out[1];
#pragma omp target teams distribute num_teams(1) thread_limit(2) firstprivate(value, private)
  for (int i = 0; i < 123; i++) out[0] = value + private[i % 3];
  int release = __clang_major__;
  EXPECT(seen.launch.common.version, release == 15 ? 1 : release < 19 ? 2 : release < 23 ? 3 : 5);
  EXPECT(seen.launch.common.trips, 123);
  CHECK(seen.bases[0] == out && seen.begins[0] == out && seen.sizes[0] == sizeof out);
  EXPECT(seen.types[0], TGT_MAP_IMPLICIT | TGT_MAP_TARGET_PARAM | TGT_MAP_TO | TGT_MAP_FROM);
  EXPECT(seen.types[1], TGT_MAP_TARGET_PARAM | TGT_MAP_LITERAL);
  EXPECT(seen.types[2], TGT_MAP_TARGET_PARAM | TGT_MAP_PRIVATE | TGT_MAP_TO);
#if __clang_major__ >= 17
  CHECK(seen.launch.teams[0] == 1 && seen.launch.threads[0] == 2 && !(seen.launch.flags & TGT_KERNEL_NOWAIT));
#pragma omp target nowait ompx_dyn_cgroup_mem(48)
  out[0] = 0;
#pragma omp taskwait
  CHECK(seen.launch.dynamic_shared_bytes == 48 && seen.launch.flags & TGT_KERNEL_NOWAIT);
#endif
}

// PASSES-ON-HOST:
CASE(dependences) {
  int a[5];
  omp_depend_t object = {0};
#pragma omp depobj(object) depend(inout : a)
  const kmp_depend_info *record = (const kmp_depend_info *)object;
  CHECK(record->address == (intptr_t)a && record->length == sizeof a && record->flags == 3);
}
