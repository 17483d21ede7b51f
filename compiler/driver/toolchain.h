/* What this machine can build and run a kernel with. */
#ifndef DRIVER_TOOLCHAIN_H
#define DRIVER_TOOLCHAIN_H

#include "driver/files.h"
#include "driver/options.h"

typedef struct {
    Machine machine;         /* the GPU or the simulator */
    const char *description; /* "the simulator (no GPU found)" */
    Strings command;         /* the compiler, and its options for this machine */
    const char *variable;    /* of the environment, that names the compiler */
    const char *include, *library;
} Toolchain;

Exit find_toolchain(Arena *arena, Machine wanted, Toolchain *toolchain);

#endif
