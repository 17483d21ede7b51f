/* Reading and writing whole files. The path "-" is standard input or output. */
#ifndef DRIVER_FILES_H
#define DRIVER_FILES_H

#include "base/diag.h"
#include "driver/exit.h"

/* Appends the file to `contents`, but stops soon after `limit` bytes, or as soon as it is clear
 * that the file does not begin with `magic`. */
Exit read_file(const char *path, size_t limit, const char *magic, Text *contents);

/* Refuses a file that is too large, or in UTF-16. */
Exit read_source(Arena *arena, const char *path, size_t limit, Source *source);

typedef struct {
    const char *path;
    const char *bytes;
    size_t length;
} Output;

typedef VEC(Output *) Outputs;

void add_output(Arena *arena, Outputs *outputs, const char *path, const char *text);

/* Refuses to write one of `inputs`, to write one file twice, or where no file can be made. */
Exit check_destinations(Arena *arena, Strings inputs, Outputs outputs);

/* No file is replaced until all of them have been written in full. */
Exit write_outputs(Arena *arena, Outputs outputs);

/* The two together, for a command that has nothing to do in between. */
Exit check_and_write(Arena *arena, Strings inputs, Outputs outputs);

/* The path without its last component. */
const char *folder_of(Arena *arena, const char *path);

#endif
