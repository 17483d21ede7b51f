/* What an edited copy of the generated CUDA may change, if it is to run on the simulator. */
#ifndef DRIVER_RUN_EDITS_H
#define DRIVER_RUN_EDITS_H

#include "driver/compile.h"
#include "driver/exit.h"

/* Whoever deletes the instruction inside a fence's definition must not be told that all is well. */
Exit check_ptx_definitions(const Source *edited, const Compilation *original,
                           const CompileOptions *options);

#endif
