/* The loader drops a driver that lacks any of the tables. */
#include <level_zero/ze_ddi.h>
#include <level_zero/zes_ddi.h>
#include <level_zero/zet_ddi.h>

#define EMPTY_TABLE(prefix, Name, name)                                                            \
  ze_result_t prefix##Get##Name##ProcAddrTable(ze_api_version_t, prefix##_##name##_dditable_t *) { \
    return ZE_RESULT_SUCCESS;                                                                      \
  }

EMPTY_TABLE(ze, Fence, fence)
EMPTY_TABLE(ze, Image, image)
EMPTY_TABLE(ze, PhysicalMem, physical_mem)
EMPTY_TABLE(ze, Sampler, sampler)
EMPTY_TABLE(ze, VirtualMem, virtual_mem)
EMPTY_TABLE(zes, Device, device)
EMPTY_TABLE(zes, Diagnostics, diagnostics)
EMPTY_TABLE(zes, Driver, driver)
EMPTY_TABLE(zes, Engine, engine)
EMPTY_TABLE(zes, FabricPort, fabric_port)
EMPTY_TABLE(zes, Fan, fan)
EMPTY_TABLE(zes, Firmware, firmware)
EMPTY_TABLE(zes, Frequency, frequency)
EMPTY_TABLE(zes, Led, led)
EMPTY_TABLE(zes, Memory, memory)
EMPTY_TABLE(zes, PerformanceFactor, performance_factor)
EMPTY_TABLE(zes, Power, power)
EMPTY_TABLE(zes, Psu, psu)
EMPTY_TABLE(zes, Ras, ras)
EMPTY_TABLE(zes, Scheduler, scheduler)
EMPTY_TABLE(zes, Standby, standby)
EMPTY_TABLE(zes, Temperature, temperature)
EMPTY_TABLE(zet, CommandList, command_list)
EMPTY_TABLE(zet, Context, context)
EMPTY_TABLE(zet, Debug, debug)
EMPTY_TABLE(zet, Device, device)
EMPTY_TABLE(zet, Kernel, kernel)
EMPTY_TABLE(zet, Metric, metric)
EMPTY_TABLE(zet, MetricGroup, metric_group)
EMPTY_TABLE(zet, MetricQuery, metric_query)
EMPTY_TABLE(zet, MetricQueryPool, metric_query_pool)
EMPTY_TABLE(zet, MetricStreamer, metric_streamer)
EMPTY_TABLE(zet, Module, module)
EMPTY_TABLE(zet, TracerExp, tracer_exp)
