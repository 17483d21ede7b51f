/* One call of a launcher checks its tensors, and may then start several kernels on them. */
#ifndef EVT_HOST_CALL_H
#define EVT_HOST_CALL_H

#include "evt/launch.h"

void evt_begin_call(const evt_tensor *const *tensors);

/* Counts a launch, and returns whether this thread's current call has made one before. */
bool evt_continues_call(const evt_tensor *const *tensors);

#endif
