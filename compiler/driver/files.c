/* Reads whole files, and writes them so that none is ever left half written. */
#include "driver/system.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static bool is_standard(const char *path) {
    return same(path, "-");
}

/* ---- Reading ---- */

Exit read_file(const char *path, size_t limit, const char *magic, Text *contents) {
    FILE *file = is_standard(path) ? stdin : fopen(path, "rb");
    if (!file) return FAIL("cannot read '%s': %s", path, strerror(errno));
    char block[1 << 16];
    do append_bytes(contents, block, fread(block, 1, sizeof block, file));
    while (contents->length <= limit && !feof(file) && !ferror(file) &&
           strncmp(contents->bytes, magic, strlen(magic)) == 0);
    const int error = ferror(file) ? errno : 0;
    if (file != stdin) fclose(file);
    return error ? FAIL("cannot read '%s': %s", path, strerror(error)) : EXIT_OK;
}

Exit read_source(Arena *arena, const char *path, size_t limit, Source *source) {
    Text text = {.arena = arena};
    TRY(read_file(path, limit, "", &text));
    const char *name = is_standard(path) ? "<stdin>" : path, *bytes = text_string(&text);
    if (text.length > limit) return FAIL("'%s' is over the limit of %zu MB", name, limit >> 20);
    if (is_utf16(bytes)) return FAIL("'%s' is in UTF-16; save it as UTF-8", name);
    *source = source_from_bytes(name, bytes, (int)text.length);
    return EXIT_OK;
}

/* ---- Paths ---- */

/* The path without its last component. */
static const char *folder_of(Arena *arena, const char *path) {
    return dirname(format(arena, "%s", path));
}

/* The one spelling of a path, free of links, even if the file is not there yet. */
static const char *resolve(Arena *arena, const char *path) {
    char real[PATH_MAX];
    if (realpath(path, real)) return format(arena, "%s", real);
    const ssize_t length = errno == ENOENT ? readlink(path, real, sizeof real) : 0;
    if (length > 0) /* a link to a file that is yet to be made */
        return resolve(arena, format(arena, "%s/%.*s", *real == '/' ? "" : folder_of(arena, path),
                                     (int)length, real));
    if (!*path || !realpath(folder_of(arena, path), real)) return path;
    const char *slash = strrchr(path, '/');
    return format(arena, "%s/%s", real, slash ? slash + 1 : path);
}

/* A device or a pipe takes its bytes directly: it must not be replaced. */
static bool is_stream(const char *path) {
    struct stat status;
    return is_standard(path) || (stat(path, &status) == 0 && !S_ISREG(status.st_mode));
}

static Exit cannot_write(const Output *output) {
    if (is_standard(output->path)) return FAIL("cannot write standard output: %s", strerror(errno));
    return FAIL("cannot write '%s': %s", output->path, strerror(errno));
}

Exit check_destinations(Arena *arena, Strings inputs, Outputs outputs) {
    Map taken = {.arena = arena};
    EACH (path, inputs)
        map_put(&taken, resolve(arena, is_standard(path) ? "/dev/stdin" : path), "an input");
    EACH (output, outputs) {
        if (is_stream(output->path)) continue;
        const char *file = resolve(arena, output->path), *use = map_get(&taken, file);
        if (use) return FAIL("will not overwrite '%s', which is also %s", output->path, use);
        if (access(folder_of(arena, file), W_OK | X_OK) != 0) return cannot_write(output);
        map_put(&taken, file, "another output");
    }
    return EXIT_OK;
}

/* ---- Writing ---- */

void add_output(Arena *arena, Outputs *outputs, const char *path, const char *text) {
    PUSH(arena, *outputs, MAKE(arena, Output, path, text, strlen(text)));
}

/* Closes `file`, which is NULL if it failed to open. */
static Exit write_to(FILE *file, const Output *output) {
    if (!file) return cannot_write(output);
    const bool written = fwrite(output->bytes, 1, output->length, file) == output->length;
    const bool closed = (file == stdout ? fflush(file) : fclose(file)) == 0;
    return written && closed ? EXIT_OK : cannot_write(output);
}

/* The old file's, or those of any new file. */
static mode_t permissions_for(const char *path) {
    struct stat status;
    if (stat(path, &status) == 0) return status.st_mode & 0777;
    const mode_t mask = umask(0);
    umask(mask);
    return 0666 & ~mask;
}

/* A file that is written beside its target, and then renamed. */
typedef struct {
    const Output *output;
    const char *target;
    const char *temporary; /* NULL unless it exists */
} Replacement;

typedef VEC(Replacement *) Replacements;

static Exit write_temporary(Arena *arena, Replacement *file) {
    char *path = format(arena, "%s/.evtc-XXXXXX", folder_of(arena, file->target));
    const int descriptor = mkstemp(path);
    if (descriptor < 0) return cannot_write(file->output);
    file->temporary = path;
    fchmod(descriptor, permissions_for(file->target));
    return write_to(fdopen(descriptor, "wb"), file->output);
}

static Exit replace_all(Arena *arena, Replacements files) {
    EACH (file, files) TRY(write_temporary(arena, file));
    EACH (file, files) {
        if (rename(file->temporary, file->target) != 0) return cannot_write(file->output);
        file->temporary = NULL;
    }
    return EXIT_OK;
}

/* Whether `path` names a file, or a place where one could be made. If not, errno says why. */
static bool is_usable(const char *path) {
    return access(path, F_OK) == 0 || (errno == ENOENT && *path);
}

Exit write_outputs(Arena *arena, Outputs outputs) {
    Replacements files = {0};
    EACH (output, outputs) {
        if (is_stream(output->path))
            TRY(write_to(is_standard(output->path) ? stdout : fopen(output->path, "wb"), output));
        else if (is_usable(output->path))
            PUSH(arena, files,
                 MAKE(arena, Replacement, output, resolve(arena, output->path), NULL));
        else
            return cannot_write(output);
    }
    hold_signals();
    const Exit status = replace_all(arena, files);
    EACH (file, files)
        if (file->temporary) unlink(file->temporary);
    release_signals();
    return status;
}

Exit check_and_write(Arena *arena, Strings inputs, Outputs outputs) {
    TRY(check_destinations(arena, inputs, outputs));
    return write_outputs(arena, outputs);
}

static bool has_runtime(Arena *arena, const char *folder) {
    return access(format(arena, "%s/include/evt_kernel.h", folder), F_OK) == 0;
}

Exit find_runtime(Arena *arena, const char **root) {
    char program[PATH_MAX];
    if (!realpath("/proc/self/exe", program)) return FAIL("cannot tell where evtc is installed");
    const char *beside = folder_of(arena, program), *above = folder_of(arena, beside);
    *root = has_runtime(arena, beside) ? beside : above;
    if (has_runtime(arena, *root)) return EXIT_OK;
    return FAIL("cannot find the runtime: there is no include/evt_kernel.h in '%s' or '%s'", beside,
                above);
}
