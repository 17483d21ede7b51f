// ---- The part of the evt runtime that a launcher needs ----

#ifndef __CUDACC__
#error "a standalone file is for nvcc; for the simulator, run evtc without --standalone"
#endif

// A kernel uses only some of it, and it is written in C.
#pragma nv_diag_suppress declared_but_not_referenced
#pragma GCC diagnostic ignored "-Wunused-function"
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"
#pragma GCC diagnostic ignored "-Wnarrowing"
#define _Thread_local thread_local
#define _Static_assert static_assert

#include "evt.h"
#include "evt_sparse.h"

// All standalone files of a program share the last error, also with any libevt.
extern "C" {
#include "host/error.h"
__attribute__((weak)) evt_status evt_fail(evt_status status, const char *format, ...);
__attribute__((weak)) const char *evt_last_error(void);
#include "host/error.c"
}

// The rest is this file's own.
#undef EVT_API
#define EVT_API
namespace {
#include "gpu/context.c"
#include "gpu/cuda_status.c"
#include "gpu/driver.c"
#include "gpu/launch.c"
#include "gpu/tensor_map.c"
#include "gpu/version.c"
#include "host/arguments.c"
#include "host/call.c"
#include "host/cost.c"
#include "host/dtype.c"
#include "host/grid.c"
#include "host/map.c"
#include "host/merge.c"
#include "host/metadata.c"
#include "host/overlap.c"
#include "host/relay.c"
#include "host/rows.c"
#include "host/runtime_check.c"
#include "host/tensor.c"
#include "host/tiling.c"

// There is no evt_alloc here, so no allocation's size is known.
evt_status evt_check_allocation(const char *, const char *, const void *, size_t) {
    return EVT_OK;
}
} // namespace
#undef EVT_API
#define EVT_API extern "C"

// A kernel's own names may be like these of cuda.h.
#undef RESOURCE_ABI_VERSION
#undef RESOURCE_ABI_EXTERNAL_BYTES

#include "evt_kernel.h"
