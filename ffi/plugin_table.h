/* A pointer to each function of the plugin interface, so that Rust takes their types from the header. */
#ifndef OMPTARGET_PLUGIN_TABLE_H
#define OMPTARGET_PLUGIN_TABLE_H

#include "omptarget_plugin.h"

#define TGT_FUNCTION(name) __typeof__(__tgt_rtl_##name) *name

typedef struct __tgt_plugin_table {
  TGT_FUNCTION(is_valid_binary);
  TGT_FUNCTION(number_of_devices);
  TGT_FUNCTION(init_device);
  TGT_FUNCTION(load_binary);
  TGT_FUNCTION(data_alloc);
  TGT_FUNCTION(data_submit);
  TGT_FUNCTION(data_retrieve);
  TGT_FUNCTION(data_delete);
  TGT_FUNCTION(run_target_region);
  TGT_FUNCTION(run_target_team_region);
  TGT_FUNCTION(synchronize);
  TGT_FUNCTION(data_submit_async);
  TGT_FUNCTION(data_retrieve_async);
  TGT_FUNCTION(data_exchange_async);
  TGT_FUNCTION(run_target_region_async);
  TGT_FUNCTION(run_target_team_region_async);
  TGT_FUNCTION(create_event);
  TGT_FUNCTION(record_event);
  TGT_FUNCTION(wait_event);
  TGT_FUNCTION(sync_event);
  TGT_FUNCTION(destroy_event);
  TGT_FUNCTION(init_requires);
  TGT_FUNCTION(is_data_exchangable);
  TGT_FUNCTION(data_exchange);
  TGT_FUNCTION(register_lib);
  TGT_FUNCTION(unregister_lib);
  TGT_FUNCTION(supports_empty_images);
  TGT_FUNCTION(set_info_flag);
  TGT_FUNCTION(print_device_info);
  TGT_FUNCTION(init_async_info);
  TGT_FUNCTION(release_async_info);
  TGT_FUNCTION(init_device_info);
  TGT_FUNCTION(last_error);
  TGT_FUNCTION(last_fault_address);
  TGT_FUNCTION(get_properties);
  TGT_FUNCTION(get_uid);
  TGT_FUNCTION(rank_binary);
  TGT_FUNCTION(set_device_number);
  TGT_FUNCTION(unload_binary);
  TGT_FUNCTION(query_async);
  TGT_FUNCTION(run_kernel);
  TGT_FUNCTION(data_copy_batch);
  TGT_FUNCTION(data_copy_strided);
  TGT_FUNCTION(data_fill);
  TGT_FUNCTION(data_lock);
  TGT_FUNCTION(data_unlock);
  TGT_FUNCTION(is_accessible);
  TGT_FUNCTION(create_interop);
  TGT_FUNCTION(sync_interop);
  TGT_FUNCTION(destroy_interop);
  TGT_FUNCTION(is_pinned);
  TGT_FUNCTION(set_rpc_handler);
  TGT_FUNCTION(calls_host);
  TGT_FUNCTION(synchronize_device);
  TGT_FUNCTION(flush);
} __tgt_plugin_table;

#endif
