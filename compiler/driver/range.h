/* Which of a user's values a dtype takes. They are rounded, but never clipped. */
#ifndef DRIVER_RANGE_H
#define DRIVER_RANGE_H

#include "driver/npy.h"

/* NULL, or else why not, as in "not a value of i8, which holds whole numbers from -128 to 127". */
const char *range_problem(Arena *arena, evt_dtype dtype, Number value);

/* Refuses the file's first such value. `origin` names the file. */
Exit check_range(Arena *arena, const Npy *npy, evt_dtype dtype, const char *origin);

#endif
