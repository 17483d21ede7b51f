/* Generated CUDA, built together with its runtime and loaded into this process. */
#ifndef DRIVER_MODULE_H
#define DRIVER_MODULE_H

#include "driver/toolchain.h"
#include "evt_device.h"

/* The functions of the runtime that `evtc run` calls, less their prefix. */
#define RUNTIME_FUNCTIONS(X) X(last_error) X(alloc) X(free) X(upload) X(download) X(time)

#define AS_MEMBER(name) __typeof__(evt_##name) *(name);
typedef struct {
    const Source *cuda;
    evt_launcher launch;
    size_t (*workspace_size)(const void *args);
    RUNTIME_FUNCTIONS(AS_MEMBER)
} Module;

/* The compiler's messages, and the simulator's, cite the source by its own name. */
Exit load_module(Arena *arena, const Toolchain *toolchain, const Source *cuda,
                 const Interface *kernel, Module *module);

/* Prints the runtime's message for any status but EVT_OK, with the source lines that it cites. */
Exit module_status(const Module *module, evt_status status);

#endif
