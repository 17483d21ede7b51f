/* Fits a program to the GPU that `evtc run` has found. */
#ifndef DRIVER_RUN_FIT_H
#define DRIVER_RUN_FIT_H

#include "driver/run/toolchain.h"

/* The target to compile for. If the GPU cannot run the program, this also gives it an obstacle. */
Target fit_to_gpu(Arena *arena, const Source *source, const Options *options, Gpu *gpu);

#endif
