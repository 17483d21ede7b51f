/* `evtc run`: compile, build, run and check. */
#ifndef DRIVER_RUN_RUN_H
#define DRIVER_RUN_RUN_H

#include "driver/options.h"

Exit run_command(Arena *arena, const Options *options);

#endif
