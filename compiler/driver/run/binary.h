/* Generated CUDA, built together with its runtime and loaded into this process. */
#ifndef DRIVER_RUN_BINARY_H
#define DRIVER_RUN_BINARY_H

#include "driver/run/build.h"
#include "evt_device.h"

/* The functions of the runtime that evtc calls, less their prefix. */
#define RUNTIME_FUNCTIONS(X) X(last_error) X(alloc) X(free) X(upload) X(download) X(time) X(race)

#define AS_MEMBER(name) __typeof__(evt_##name) *(name);
typedef struct {
    const Source *cuda;
    evt_launcher launch;
    size_t (*workspace_size)(const void *args);
    RUNTIME_FUNCTIONS(AS_MEMBER)

    /* The simulator's; NULL on a GPU. */
    const char *const *(*kernels_run)(void);
    bool (*start_trace)(void);
    char *(*take_trace)(void);
} Binary;

Exit load_binary(const Build *build, const Interface *kernel, Binary *binary);

/* Prints the runtime's message for any status but EVT_OK, with the source lines that it cites. */
Exit binary_status(const Binary *binary, evt_status status);

#endif
