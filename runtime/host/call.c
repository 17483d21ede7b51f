#include "host/call.h"

/* The list is only ever compared: it lives no longer than its call. */
static _Thread_local uintptr_t checked_list;
static _Thread_local bool launched;

void evt_begin_call(const evt_tensor *const *tensors) {
    checked_list = (uintptr_t)tensors;
    launched = false;
}

bool evt_continues_call(const evt_tensor *const *tensors) {
    if ((uintptr_t)tensors != checked_list) return false;
    const bool earlier = launched;
    launched = true;
    return earlier;
}
