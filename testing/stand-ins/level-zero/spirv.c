/* Reads what a driver's compiler would make of a SPIR-V module: kernels, variables with their values, and imports. */
#include "stand_in.h"

#include <stdlib.h>
#include <string.h>

enum {
  NAME = 5,
  ENTRY_POINT = 15,
  TYPE_INT = 21,
  TYPE_FLOAT = 22,
  TYPE_VECTOR = 23,
  TYPE_ARRAY = 28,
  TYPE_STRUCT = 30,
  TYPE_POINTER = 32,
  TYPE_FUNCTION = 33,
  CONSTANT = 43,
  CONSTANT_COMPOSITE = 44,
  FUNCTION = 54,
  VARIABLE = 59,
  DECORATE = 71
};
enum { MAGIC = 0x07230203, LINKAGE = 41, IMPORT = 1, LOCAL_MEMORY = 4, GLOBAL_MEMORY = 5 };

/* What is known of one result id. */
struct id {
  const uint32_t *definition;
  const char *name, *kernel_name;
  bool is_exported;
  size_t size, alignment; /* of a type */
};

static uint32_t length_of(const uint32_t *instruction) { return *instruction >> 16; }
static uint32_t opcode_of(const uint32_t *instruction) { return instruction ? *instruction & 0xffff : 0; }

static void define_type(struct id *ids, const uint32_t *at) {
  struct id *type = &ids[at[1]];
  type->definition = at;
  if (opcode_of(at) == TYPE_STRUCT) {
    for (uint32_t i = 2; i < length_of(at); i++) {
      const struct id *member = &ids[at[i]];
      type->size = round_up(type->size, member->alignment) + member->size;
      if (member->alignment > type->alignment) type->alignment = member->alignment;
    }
    type->size = round_up(type->size, type->alignment);
  } else if (opcode_of(at) == TYPE_ARRAY) {
    const uint32_t *length = ids[at[3]].definition;
    type->size = opcode_of(length) == CONSTANT ? ids[at[2]].size * length[3] : 0;
    type->alignment = ids[at[2]].alignment;
  } else if (opcode_of(at) == TYPE_VECTOR) {
    type->size = type->alignment = ids[at[2]].size * at[3];
  } else {
    type->size = type->alignment = opcode_of(at) == TYPE_POINTER ? 8 : at[2] / 8;
  }
}

/* Writes a constant over zeros. */
static void evaluate(const struct id *ids, const uint32_t *constant, char *out) {
  if (opcode_of(constant) == CONSTANT) memcpy(out, constant + 3, ids[constant[1]].size);
  if (opcode_of(constant) != CONSTANT_COMPOSITE) return;
  const uint32_t *type = ids[constant[1]].definition;
  size_t offset = 0;
  for (uint32_t i = 3; i < length_of(constant); i++) {
    const struct id *member = &ids[type[opcode_of(type) == TYPE_STRUCT ? i - 1 : 2]];
    offset = round_up(offset, member->alignment);
    evaluate(ids, ids[constant[i]].definition, out + offset);
    offset += member->size;
  }
}

static struct variable variable_of(const struct id *ids, const uint32_t *at) {
  size_t size = ids[ids[at[1]].definition[3]].size;
  struct variable variable = {ids[at[2]].name, ids[at[2]].is_exported, size, calloc(1, size)};
  if (length_of(at) > 4) evaluate(ids, ids[at[4]].definition, variable.value);
  return variable;
}

static struct entry_point kernel_of(const struct id *ids, const uint32_t *at) {
  const uint32_t *signature = ids[at[4]].definition;
  uint32_t count = length_of(signature) - 3;
  struct entry_point kernel = {ids[at[2]].kernel_name, count, calloc(count, sizeof *kernel.parameters)};
  for (uint32_t i = 0; i < count; i++) {
    const struct id *type = &ids[signature[3 + i]];
    bool is_pointer = opcode_of(type->definition) == TYPE_POINTER;
    bool is_local = is_pointer && type->definition[2] == LOCAL_MEMORY;
    kernel.parameters[i] = (struct parameter){type->size, is_pointer, is_local};
  }
  return kernel;
}

bool read_spirv(const uint32_t *words, size_t count, struct spirv *spirv) {
  if (count < 5 || words[0] != MAGIC) return false;
  const uint32_t bound = words[3], *end = words + count, *at = words + 5;
  struct id *ids = calloc(bound, sizeof *ids);
  *spirv = (struct spirv){.kernels = calloc(bound, sizeof *spirv->kernels),
                          .variables = calloc(bound, sizeof *spirv->variables),
                          .imports = calloc(bound, sizeof *spirv->imports)};
  for (; at < end && length_of(at) && at + length_of(at) <= end; at += length_of(at)) {
    switch (opcode_of(at)) {
      case NAME: ids[at[1]].name = (const char *)(at + 2); break;
      case ENTRY_POINT: ids[at[2]].kernel_name = (const char *)(at + 3); break;
      case DECORATE:
        if (at[2] != LINKAGE) break;
        ids[at[1]].name = (const char *)(at + 3);
        ids[at[1]].is_exported = at[length_of(at) - 1] != IMPORT;
        if (!ids[at[1]].is_exported) spirv->imports[spirv->import_count++] = ids[at[1]].name;
        break;
      case TYPE_INT:
      case TYPE_FLOAT:
      case TYPE_VECTOR:
      case TYPE_ARRAY:
      case TYPE_STRUCT:
      case TYPE_POINTER: define_type(ids, at); break;
      case TYPE_FUNCTION: ids[at[1]].definition = at; break;
      case CONSTANT:
      case CONSTANT_COMPOSITE: ids[at[2]].definition = at; break;
      case VARIABLE:
        if (at[3] == GLOBAL_MEMORY && ids[at[2]].name) spirv->variables[spirv->variable_count++] = variable_of(ids, at);
        break;
      case FUNCTION:
        if (ids[at[2]].kernel_name) spirv->kernels[spirv->kernel_count++] = kernel_of(ids, at);
    }
  }
  free(ids);
  return at == end;
}
