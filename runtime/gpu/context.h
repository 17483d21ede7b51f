/* The context that a stream's work runs in. It decides which GPU that is, and how many of its SMs:
 * a green context, or one under MPS, has only some. */
#ifndef EVT_GPU_CONTEXT_H
#define EVT_GPU_CONTEXT_H

#include "gpu/driver.h"

typedef struct {
    CUcontext handle;
    unsigned long long id; /* unlike a handle, it is never used again */
    bool is_current;
} evt_context;

/* A thread with no context first gets the primary one of its device. */
evt_status evt_find_context(const char *who, evt_stream stream, evt_context *context);

/* Makes it the thread's current one, and then puts back the one that was. */
evt_status evt_enter_context(const char *who, const evt_context *context);
evt_status evt_leave_context(const char *who, const evt_context *context);

#endif
