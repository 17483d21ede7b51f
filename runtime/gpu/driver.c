#include "gpu/driver.h"

#include "gpu/cuda_status.h"
#include "host/error.h"

#include <string.h>

enum { OLDEST_DRIVER = 12000 };

static evt_status look_up(const char *who, const char *name, void *function) {
    void *address = NULL;
    EVT_TRY(EVT_CUDA(who, cudaGetDriverEntryPointByVersion, name, &address, OLDEST_DRIVER,
                     cudaEnableLegacyStream, NULL));
    memcpy(function, &address, sizeof address);
    if (address) return EVT_OK;
    return evt_fail(EVT_BAD_DEVICE, "%s: the CUDA driver lacks %s; it must be 525 or newer", who,
                    name);
}

evt_status evt_find_driver(const char *who, const evt_driver **driver) {
    static _Thread_local evt_driver own;
    *driver = &own;
    if (own.encode_tiled) return EVT_OK; /* it is found last */
    EVT_TRY(look_up(who, "cuCtxGetCurrent", &own.current_context));
    EVT_TRY(look_up(who, "cuStreamGetCtx", &own.context_of_stream));
    EVT_TRY(look_up(who, "cuCtxGetId", &own.id_of_context));
    EVT_TRY(look_up(who, "cuCtxPushCurrent", &own.push_context));
    EVT_TRY(look_up(who, "cuCtxPopCurrent", &own.pop_context));
    EVT_TRY(look_up(who, "cuTensorMapReplaceAddress", &own.replace_address));
    return look_up(who, "cuTensorMapEncodeTiled", &own.encode_tiled);
}
