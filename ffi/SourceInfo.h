/* How compilers tell the runtime where a construct stands and what it maps. */
#ifndef OMPTARGET_SOURCE_INFO_H
#define OMPTARGET_SOURCE_INFO_H

#include <stdint.h>

/* The place of a construct. Without -g, file and function are "unknown". */
typedef struct ident_t {
  int32_t reserved_1;
  int32_t flags;
  int32_t reserved_2;
  int32_t length;   /* of text; 0 in Clang 13 */
  const char *text; /* ";file;function;line;column;;" */
} ident_t;

/* A list item's name. Clang: ";expression;file;line;column;;". Flang: ";file;name;line;column;;". */
typedef const char *map_name_t;

#endif
