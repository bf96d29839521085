/* Everything that build.rs turns into Rust declarations. */
#include "ffi/SourceInfo.h"
#include "ffi/cuda.h"
#include "ffi/ompt.h"
#include "ffi/omptarget.h"
#include "ffi/omptarget_plugin.h"
#include "ffi/plugin_table.h"
