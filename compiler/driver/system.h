/* What the command asks of the operating system: messages, signals and files. */
#ifndef DRIVER_SYSTEM_H
#define DRIVER_SYSTEM_H

#include "base/diag.h"

/* ---- How the command ends, and its messages that are not about a place in the source ---- */

typedef enum {
    EXIT_OK = 0,
    EXIT_FAILED = 1, /* a bad program, file or result, or a hazard */
    EXIT_USAGE = 2,
} Exit;

void print_error(const char *format, ...) PRINTF(1);

/* Each prints `evtc: error: ...`, and is the status to return. */
#define FAIL(...) (print_error(__VA_ARGS__), EXIT_FAILED)
#define MISUSE(...) (print_error(__VA_ARGS__), EXIT_USAGE)

/* Returns from the calling function unless `step` succeeds. */
#define TRY(step)                               \
    do {                                        \
        const Exit outcome = (step);            \
        if (outcome != EXIT_OK) return outcome; \
    } while (0)

/* ---- A line on standard error that says how far a long job has come ---- */

/* On a terminal, each call replaces the line. Elsewhere a stage gets one line, when `done` is 0. */
void show_progress(const char *stage, int done, int total);

/* Makes way for other output. */
void erase_progress(void);

/* ---- Signals ---- */

/* Ctrl-C and its like are held back for as long as a temporary file exists, and take effect once
 * it is gone. So no handler has to know what to remove. */

/* From now on, Ctrl-C says what became of the files before it ends the process, and a write past
 * `ulimit -f` fails as one to a full disk does. */
void set_up_signals(void);

/* These pair up, and may nest. A program that is started in between gets signals as usual. */
void hold_signals(void);
void release_signals(void);

/* Whether one is being held, so that no more work should be started. */
bool is_interrupted(void);

/* ---- Crashes ---- */

/* A kernel's code runs in this process, so a mistake in its plain C takes evtc down with it. */

/* From here on, a crash is blamed on the file `name`, and ends evtc with EXIT_FAILED. */
void catch_crashes(const char *name);

/* Gives crashes back to whatever handled them before. */
void stop_catching_crashes(void);

/* ---- Whole files. The path "-" is standard input or output ---- */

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

/* The folder with include/, lib/ and share/: that of evtc in a build, and the one above once
 * installed. */
Exit find_runtime(Arena *arena, const char **root);

#endif
