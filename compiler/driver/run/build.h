/* Builds generated CUDA with its runtime into shared libraries, and opens them. Each is built in a
 * private temporary folder, which is gone when the call returns. */
#ifndef DRIVER_RUN_BUILD_H
#define DRIVER_RUN_BUILD_H

#include "driver/run/toolchain.h"

typedef struct {
    const Source *cuda;

    /* The outcome. */
    void *library;        /* from dlopen, or NULL ... */
    const char *failure;  /* ... and then why */
    const char *messages; /* the compiler's, if they were kept back */
} Build;

typedef VEC(Build *) Builds;

/* The compiler's messages go straight to the user, and cite the source by its own name. */
Exit build_one(Arena *arena, const Toolchain *toolchain, Build *build);

/* On all cores, with a progress line. One that does not build is no failure of the whole. */
Exit build_all(Arena *arena, const Toolchain *toolchain, Builds builds);

#endif
