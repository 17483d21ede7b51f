/* The plain command, which `evtc run` begins with too. */
#ifndef DRIVER_TRANSLATE_H
#define DRIVER_TRANSLATE_H

#include "driver/files.h"
#include "driver/options.h"

/* Prints them, and fails if any is an error. */
Exit report_diags(const Diags *diags, const Options *options);

/* Compiles the source, and prints the diagnostics. */
Exit compile_and_report(Arena *arena, const Source *source, const Options *options,
                        Compilation *compilation);

/* What -o, --header and --dump ask for. */
Outputs requested_outputs(Arena *arena, const Options *options, const Compilation *compilation);

/* Fails, as --kernel names none of these, or is needed to choose among them. */
Exit ask_for_kernel(Arena *arena, Strings names, const Options *options);

/* The same, unless the compilation has a chosen kernel. */
Exit require_chosen(Arena *arena, const Compilation *compilation, const Options *options);

Exit translate(Arena *arena, const Options *options);

#endif
