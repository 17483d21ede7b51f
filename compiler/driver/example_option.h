/* Reads the value of --example. */
#ifndef DRIVER_EXAMPLE_OPTION_H
#define DRIVER_EXAMPLE_OPTION_H

#include "check/check.h"
#include "driver/exit.h"

Exit add_example(Arena *arena, const char *text, Examples *examples);

#endif
