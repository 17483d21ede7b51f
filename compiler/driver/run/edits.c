#include "driver/run/edits.h"

#include <ctype.h>

/* The definitions of the PTX instructions, without white space, or "" if they are not there. */
static const char *ptx_definitions(Arena *arena, const char *cuda) {
    const char *start = strstr(cuda, "#ifndef EVT_SIMULATOR"),
               *end = start ? strstr(start, "#else") : NULL;
    Text text = {.arena = arena};
    for (const char *at = start; end && at < end; at++)
        if (!isspace((unsigned char)*at)) append_bytes(&text, at, 1);
    return text_string(&text);
}

/* With --kernel, evtc writes a file that has only that kernel's. */
static const char *definitions_when_alone(Arena *arena, const Source *source,
                                          CompileOptions options) {
    options.others = OTHERS_IGNORED;
    const char *cuda = compile(arena, source, &options).cuda;
    return ptx_definitions(arena, cuda ? cuda : "");
}

Exit check_ptx_definitions(const Source *edited, const Compilation *original,
                           const CompileOptions *options) {
    Arena *arena = original->diags.arena;
    const char *found = ptx_definitions(arena, edited->text);
    if (!*found || same(found, ptx_definitions(arena, original->cuda)) ||
        same(found, definitions_when_alone(arena, original->diags.source, *options)))
        return EXIT_OK;
    return FAIL(
        "%s changes the PTX definitions under '#ifndef EVT_SIMULATOR'. The simulator has its own, "
        "and would not see that: edit the calls instead, and run the file with the options that "
        "made it",
        edited->name);
}
