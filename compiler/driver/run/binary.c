#include "driver/run/binary.h"

#include <ctype.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

/* ---- Loading ---- */

static Exit import(const Binary *binary, void *library, const char *name, void *function) {
    void *address = dlsym(library, name);
    memcpy(function, &address, sizeof address);
    return address ? EXIT_OK : FAIL("'%s' does not define %s", binary->cuda->name, name);
}

Exit load_binary(const Build *build, const Interface *kernel, Binary *binary) {
    void *library = build->library;
    binary->cuda = build->cuda;
    *(void **)&binary->kernels_run = dlsym(library, "evt_sim_kernels_run");
    *(void **)&binary->start_trace = dlsym(library, "evt_sim_start_trace");
    *(void **)&binary->take_trace = dlsym(library, "evt_sim_take_trace");
#define AS_IMPORT(name) TRY(import(binary, library, "evt_" #name, &binary->name));
    RUNTIME_FUNCTIONS(AS_IMPORT)
    TRY(import(binary, library, kernel->launcher, &binary->launch));
    return import(binary, library, kernel->workspace_size, &binary->workspace_size);
}

/* ---- Reports ---- */

static void quote_line(const Source *source, long number) {
    int offset = 0;
    for (long line = 1; offset < source->length && line < number; offset++)
        line += source->text[offset] == '\n' ||
                (source->text[offset] == '\r' && source->text[offset + 1] != '\n');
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

Exit binary_status(const Binary *binary, evt_status status) {
    if (status == EVT_OK) return EXIT_OK;
    print_error("%s", binary->last_error());
    quote_citations(binary->cuda, binary->last_error());
    return EXIT_FAILED;
}
