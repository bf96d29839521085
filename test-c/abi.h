/* The headers of ffi/, for a program that plays the compiler's part or watches it. Clang would take a structure with
 * one of these names for its own. */
#ifndef ABI_H
#define ABI_H

#define __tgt_offload_entry offload_entry
#define __tgt_kernel_arguments kernel_arguments
#define ident_t source_place
#include "../ffi/omptarget.h"
#include "routines.h"

/* The runtime's definition of a function that the program declares, or defines in its stead. */
#define RUNTIME(name) ((__typeof__(name) *)runtime_symbol(#name))

#endif
