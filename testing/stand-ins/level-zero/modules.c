/* Modules. Nothing is compiled: a native binary is the SPIR-V behind a header, and a proxy supplies the rest. */
#include "proxy.h"
#include "stand_in.h"

#include <elf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct native_header {
  Elf64_Ehdr elf;
  uint32_t model, exports_globals;
};

struct _ze_module_build_log_handle_t {
  char text[512];
};

static ze_result_t logged(ze_result_t result, ze_module_build_log_handle_t *log, const char *text, const char *detail) {
  if (log) {
    *log = create(LOG, sizeof **log);
    snprintf((*log)->text, sizeof(*log)->text, "%s%s", text, detail);
  }
  return result;
}

/* The first of the files in ZE_STAND_IN_PROXY that has one of the module's kernels or, if it has none, variables. */
static struct proxy *find_proxy(ze_module_handle_t module) {
  const char *setting = getenv("ZE_STAND_IN_PROXY");
  const struct spirv *spirv = &module->spirv;
  char *paths = strdup(setting ? setting : ""), *rest;
  struct proxy *proxy = NULL;
  for (char *path = strtok_r(paths, ":", &rest); path && !proxy; path = strtok_r(NULL, ":", &rest)) {
    proxy = proxy_open(path, module->device->number, device_count);
    bool suits = spirv->kernel_count && proxy_symbol(proxy, spirv->kernels[0].name, NULL);
    for (size_t i = 0; !spirv->kernel_count && i < spirv->variable_count; i++)
      suits |= spirv->variables[i].is_exported && proxy_symbol(proxy, spirv->variables[i].name, NULL);
    if (!suits) {
      proxy_close(proxy);
      proxy = NULL;
    }
  }
  free(paths);
  REQUIRE(proxy || !setting || !spirv->kernel_count, "no proxy has the kernel %s", spirv->kernels[0].name);
  return proxy;
}

static void place_variables(ze_module_handle_t module) {
  module->globals = calloc(module->spirv.variable_count, sizeof *module->globals);
  for (size_t i = 0; i < module->spirv.variable_count; i++) {
    const struct variable *variable = &module->spirv.variables[i];
    size_t size = variable->size;
    void *twin = module->proxy && variable->is_exported ? proxy_symbol(module->proxy, variable->name, &size) : NULL;
    module->globals[i] = add_block(twin ? twin : variable->value, size, GLOBAL, module->device);
  }
}

static ze_result_t create_module(ze_context_handle_t context, ze_device_handle_t device,
                                 const ze_module_desc_t *description, ze_module_handle_t *out,
                                 ze_module_build_log_handle_t *log) {
  __attribute__((cleanup(leave))) const ze_result_t injected = enter("zeModuleCreate");
  if (injected) return logged(injected, log, "error: the stand-in's compiler was told to fail\n", "");
  alive(CONTEXT, context);
  REQUIRE_TYPE(description, MODULE_DESC);
  const char *options = description->pBuildFlags ? description->pBuildFlags : "";
  struct _ze_module_handle_t module = {.device = device, .size = description->inputSize};
  const uint8_t *code = description->pInputModule;
  if (description->format == ZE_MODULE_FORMAT_NATIVE) {
    struct native_header header = {0};
    if (module.size > sizeof header) memcpy(&header, code, sizeof header);
    if (header.model != device->model)
      return logged(ZE_RESULT_ERROR_INVALID_NATIVE_BINARY, log, "error: the binary is for another device\n", "");
    code += sizeof header;
    module.size -= sizeof header;
    module.exports_globals = header.exports_globals;
    trace("load native\n");
  } else {
    module.exports_globals = strstr(options, "-ze-take-global-address");
    REQUIRE(strstr(options, "-ze-opt-greater-than-4GB-buffer-required"), "accesses would be bound to one allocation");
    trace("compile %s\n", options);
  }
  module.words = memcpy(malloc(module.size), code, module.size);
  if (!read_spirv(module.words, module.size / 4, &module.spirv))
    return logged(ZE_RESULT_ERROR_MODULE_BUILD_FAILURE, log, "error: invalid SPIR-V\n", "");
  REQUIRE(module.words[1] <= 0x00010400, "the SPIR-V is of a later version than the device takes");
  module.is_linked = !module.spirv.import_count;
  module.proxy = find_proxy(&module);
  place_variables(&module);
  *out = memcpy(create(MODULE, sizeof module), &module, sizeof module);
  return logged(ZE_RESULT_SUCCESS, log, "", "");
}

static ze_result_t destroy_module(ze_module_handle_t module) {
  ENTER(zeModuleDestroy);
  destroy(MODULE, module);
  REQUIRE(!module->kernels, "%d kernels of the module are alive", module->kernels);
  for (size_t i = 0; i < module->spirv.variable_count; i++) remove_block(module->globals[i]);
  if (module->proxy) proxy_close(module->proxy);
  return ZE_RESULT_SUCCESS;
}

/* The proxy stands in for the device runtime too, so with one every import counts as found. */
static ze_result_t link_modules(uint32_t count, ze_module_handle_t *modules, ze_module_build_log_handle_t *log) {
  ENTER(zeModuleDynamicLink);
  trace("link %u\n", count);
  for (uint32_t i = 0; i < count; i++) {
    ze_module_handle_t module = alive(MODULE, modules[i]);
    if (!module->is_linked && module->spirv.kernel_count && !module->proxy)
      return logged(ZE_RESULT_ERROR_MODULE_LINK_FAILURE, log, "unresolved symbol ", module->spirv.imports[0]);
    module->is_linked = true;
  }
  return logged(ZE_RESULT_SUCCESS, log, "", "");
}

static ze_result_t get_properties(ze_module_handle_t module, ze_module_properties_t *properties) {
  ENTER(zeModuleGetProperties);
  alive(MODULE, module);
  REQUIRE_TYPE(properties, MODULE_PROPERTIES);
  properties->flags = module->spirv.import_count ? ZE_MODULE_PROPERTY_FLAG_IMPORTS : 0;
  return ZE_RESULT_SUCCESS;
}

static ze_result_t get_native_binary(ze_module_handle_t module, size_t *size, uint8_t *binary) {
  ENTER(zeModuleGetNativeBinary);
  alive(MODULE, module);
  const struct native_header header = {
      .elf = {.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
              .e_type = ET_REL,
              .e_machine = EM_INTELGT},
      .model = module->device->model,
      .exports_globals = module->exports_globals};
  if (binary) {
    REQUIRE(*size >= sizeof header + module->size, "the buffer is too small");
    memcpy(binary, &header, sizeof header);
    memcpy(binary + sizeof header, module->words, module->size);
  }
  *size = sizeof header + module->size;
  return ZE_RESULT_SUCCESS;
}

static ze_result_t get_global(ze_module_handle_t module, const char *name, size_t *size, void **address) {
  ENTER(zeModuleGetGlobalPointer);
  alive(MODULE, module);
  for (size_t i = 0; module->exports_globals && i < module->spirv.variable_count; i++) {
    if (module->spirv.variables[i].is_exported && !strcmp(module->spirv.variables[i].name, name)) {
      *size = module->globals[i]->size;
      *address = module->globals[i]->start;
      return ZE_RESULT_SUCCESS;
    }
  }
  return has_quirk("old") ? ZE_RESULT_ERROR_INVALID_ARGUMENT : ZE_RESULT_ERROR_INVALID_GLOBAL_NAME;
}

static ze_result_t get_kernel_names(ze_module_handle_t module, uint32_t *count, const char **names) {
  ENTER(zeModuleGetKernelNames);
  alive(MODULE, module);
  for (uint32_t i = 0; i < how_many(count, names, module->spirv.kernel_count); i++)
    names[i] = module->spirv.kernels[i].name;
  return ZE_RESULT_SUCCESS;
}

static ze_result_t get_log(ze_module_build_log_handle_t log, size_t *size, char *text) {
  ENTER(zeModuleBuildLogGetString);
  alive(LOG, log);
  size_t needed = strlen(log->text) + 1;
  if (text) {
    REQUIRE(*size >= needed, "the buffer is too small");
    strcpy(text, log->text);
  }
  *size = needed;
  return ZE_RESULT_SUCCESS;
}

static ze_result_t destroy_log(ze_module_build_log_handle_t log) {
  ENTER(zeModuleBuildLogDestroy);
  destroy(LOG, log);
  return ZE_RESULT_SUCCESS;
}

ze_result_t zeGetModuleProcAddrTable(ze_api_version_t, ze_module_dditable_t *table) {
  table->pfnCreate = create_module;
  table->pfnDestroy = destroy_module;
  table->pfnDynamicLink = link_modules;
  table->pfnGetProperties = get_properties;
  table->pfnGetNativeBinary = get_native_binary;
  table->pfnGetGlobalPointer = get_global;
  table->pfnGetKernelNames = get_kernel_names;
  return ZE_RESULT_SUCCESS;
}

ze_result_t zeGetModuleBuildLogProcAddrTable(ze_api_version_t, ze_module_build_log_dditable_t *table) {
  table->pfnGetString = get_log;
  table->pfnDestroy = destroy_log;
  return ZE_RESULT_SUCCESS;
}
