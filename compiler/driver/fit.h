/* Fits a program to the GPU that `evtc run` has found. */
#ifndef DRIVER_FIT_H
#define DRIVER_FIT_H

#include "driver/toolchain.h"

/* The target to compile for. If the GPU cannot run the program, this also gives it an obstacle. */
Target fit_to_gpu(Arena *arena, const Source *source, const Options *options, Gpu *gpu);

#endif
