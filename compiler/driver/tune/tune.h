/* `evtc tune`: time schedules on the GPU, and print the fastest. */
#ifndef DRIVER_TUNE_TUNE_H
#define DRIVER_TUNE_TUNE_H

#include "driver/options.h"

Exit tune_command(Arena *arena, const Options *options);

#endif
