/* `evtc pack` and `evtc unpack`: 2:4 compression of .npy files. */
#ifndef DRIVER_PACK_H
#define DRIVER_PACK_H

#include "driver/options.h"

Exit pack_command(Arena *arena, const Options *options);
Exit unpack_command(Arena *arena, const Options *options);

#endif
