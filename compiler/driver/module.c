#include "driver/module.h"

#include "driver/signals.h"

#include <ctype.h>
#include <dlfcn.h>
#include <errno.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

extern char **environ;

/* ---- Building ---- */

/* Lives in a private temporary folder until it is loaded. */
typedef struct {
    const Toolchain *toolchain;
    const Source *cuda;
    const char *source, *library;
    sigset_t signals; /* as they were before it held them */
} Build;

/* A copy with a plain name is what gets compiled, since nvcc passes paths through a shell. */
static Exit write_copy(Arena *arena, const Build *build) {
    Text text = {.arena = arena};
    append(&text, "#line 1 \"");
    for (const char *at = build->cuda->name; *at; at++)
        append(&text, strchr("\"\\?\r\n", *at) ? "\\%03o" : "%c", *at);
    append(&text, "\"\n");
    append_bytes(&text, build->cuda->text, build->cuda->length);
    Outputs outputs = {0};
    PUSH(arena, outputs, MAKE(arena, Output, build->source, text.bytes, text.length));
    return write_outputs(arena, outputs);
}

static char *const *command_line(Arena *arena, const Build *build) {
    /* No kernel calls these, so the linker would leave them out. */
#define AS_LINKER_OPTION(name) "-Xlinker", "--undefined=evt_" #name,
    const Toolchain *tools = build->toolchain;
    const char *const rest[] = {RUNTIME_FUNCTIONS(AS_LINKER_OPTION) "-shared",
                                "-I",
                                tools->include,
                                "-o",
                                build->library,
                                build->source,
                                tools->library,
                                "-lm",
                                NULL};
    Strings words = {0};
    EACH (word, tools->command) PUSH(arena, words, word);
    for (int i = 0; i < COUNT(rest); i++) PUSH(arena, words, rest[i]);
    return (char *const *)words.items;
}

static Exit run_compiler(const Build *build, char *const *argv) {
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &build->signals); /* Ctrl-C stops it at once */
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    pid_t child;
    const int error = posix_spawnp(&child, argv[0], NULL, &attributes, argv, environ);
    posix_spawnattr_destroy(&attributes);
    if (error)
        return FAIL("cannot run '%s': %s; install it, or name another compiler in %s", argv[0],
                    strerror(error), build->toolchain->variable);
    int status = 0;
    waitpid(child, &status, 0);
    if (WIFSIGNALED(status))
        return FAIL("%s was stopped: %s", argv[0], strsignal(WTERMSIG(status)));
    return status == 0 ? EXIT_OK : FAIL("%s could not build '%s'", argv[0], build->cuda->name);
}

static Exit build_and_open(Arena *arena, const Build *build, void **library) {
    TRY(write_copy(arena, build));
    TRY(run_compiler(build, command_line(arena, build)));
    *library = dlopen(build->library, RTLD_NOW);
    return *library ? EXIT_OK : FAIL("cannot load '%s': %s", build->cuda->name, dlerror());
}

static Exit open_library(Arena *arena, Build *build, void **library) {
    const char *parent = getenv("TMPDIR");
    if (!parent || !*parent) parent = "/tmp";
    char *folder = format(arena, "%s/evtc-XXXXXX", parent);
    if (!mkdtemp(folder)) return FAIL("cannot make a folder in '%s': %s", parent, strerror(errno));
    const char *suffix = build->toolchain->machine == ON_GPU ? "cu" : "c";
    build->source = format(arena, "%s/kernel.%s", folder, suffix);
    build->library = format(arena, "%s/kernel.so", folder);
    const Exit status = build_and_open(arena, build, library);
    unlink(build->source);
    unlink(build->library);
    rmdir(folder);
    return status;
}

static Exit import(const Module *module, void *library, const char *name, void *function) {
    void *address = dlsym(library, name);
    memcpy(function, &address, sizeof address);
    return address ? EXIT_OK : FAIL("'%s' does not define %s", module->cuda->name, name);
}

Exit load_module(Arena *arena, const Toolchain *toolchain, const Source *cuda,
                 const Interface *kernel, Module *module) {
    Build build = {.toolchain = toolchain, .cuda = cuda, .signals = hold_signals()};
    void *library = NULL;
    const Exit status = open_library(arena, &build, &library);
    release_signals(&build.signals);
    TRY(status);
    module->cuda = cuda;
#define AS_IMPORT(name) TRY(import(module, library, "evt_" #name, &module->name));
    RUNTIME_FUNCTIONS(AS_IMPORT)
    TRY(import(module, library, kernel->launcher, &module->launch));
    return import(module, library, kernel->workspace_size, &module->workspace_size);
}

/* ---- Reports ---- */

static void quote_line(const Source *source, long number) {
    int offset = 0;
    for (long line = 1; offset < source->length && line < number; offset++)
        line += source->text[offset] == '\n';
    if (offset == source->length) return;
    Span line = source_line(source, offset);
    while (line.begin < line.end && isblank((unsigned char)source->text[line.begin])) line.begin++;
    fprintf(stderr, "%5ld | %.*s\n", number, line.end - line.begin, source->text + line.begin);
}

/* Quotes each NAME:LINE that `text` cites, but a line only once in a row. */
static void quote_citations(const Source *source, const char *text) {
    long previous = 0;
    while ((text = strstr(text, source->name))) {
        text += strlen(source->name);
        const long number = *text == ':' ? strtol(text + 1, NULL, 10) : 0;
        if (number <= 0 || number == previous) continue;
        quote_line(source, number);
        previous = number;
    }
}

Exit module_status(const Module *module, evt_status status) {
    if (status == EVT_OK) return EXIT_OK;
    print_error("%s", module->last_error());
    quote_citations(module->cuda, module->last_error());
    return EXIT_FAILED;
}
