/* Which options each subcommand needs, and which it refuses. */
#ifndef DRIVER_COMBINATIONS_H
#define DRIVER_COMBINATIONS_H

#include "driver/options.h"

/* Also fills in what one option implies for another. */
Exit check_combination(Options *options);

#endif
