/* The evtc command. */
#include "driver/explain.h"
#include "driver/pack.h"
#include "driver/run/run.h"
#include "driver/signals.h"
#include "driver/translate.h"
#include "driver/tune/tune.h"

#include <errno.h>
#include <stdio.h>

static Exit act(Arena *arena, int argc, char **argv) {
    Options options;
    TRY(parse_options(arena, argc, argv, &options));
    switch (options.action) {
    case ACTION_COMPILE: TRY(translate(arena, &options)); break;
    case ACTION_RUN: TRY(run_command(arena, &options)); break;
    case ACTION_EXPLAIN: TRY(explain_command(arena, &options)); break;
    case ACTION_TUNE: TRY(tune_command(arena, &options)); break;
    case ACTION_PACK: TRY(pack_command(arena, &options)); break;
    case ACTION_UNPACK: TRY(unpack_command(arena, &options)); break;
    case ACTION_HELP: fputs(help_text(), stdout); break;
    case ACTION_VERSION: puts("evtc " EVT_VERSION); break;
    }
    if (fflush(stdout) == 0 && !ferror(stdout)) return EXIT_OK;
    return FAIL("cannot write standard output: %s", strerror(errno));
}

int main(int argc, char **argv) {
    Arena arena = {0};
    set_up_signals();
    const Exit status = act(&arena, argc, argv);
    arena_free(&arena);
    return status;
}
