/* What this machine can build and run a kernel with. */
#ifndef DRIVER_RUN_TOOLCHAIN_H
#define DRIVER_RUN_TOOLCHAIN_H

#include "driver/files.h"
#include "driver/options.h"

enum { SM_AMPERE = 80, SM_ADA = 89, SM_HOPPER = 90 };

typedef struct {
    char name[128];
    int sm;               /* its compute capability, as 86 for 8.6 */
    const char *obstacle; /* why it cannot be used, or NULL */
} Gpu;

/* A missing or unusable GPU is no failure, but an obstacle. */
Exit find_gpu(Arena *arena, Machine wanted, Gpu *gpu);

typedef struct {
    Machine machine;         /* the GPU or the simulator */
    const char *description; /* "the simulator (no GPU found)" */
    Strings command;         /* the compiler, and its options for this machine */
    const char *variable;    /* of the environment, that names the compiler */
    const char *include, *library, *temporary_folder;
} Toolchain;

Exit find_toolchain(Arena *arena, Machine wanted, const Gpu *gpu, Target target,
                    Toolchain *toolchain);

#endif
