#include "driver/tune/reschedule.h"

#include "driver/kernels.h"

/* The block goes in front of the kernel's first statement, which is an easy place to find. */
static const Source *with_block(Arena *arena, const Source *source, const char *kernel,
                                const char *directives) {
    Diags diags = {.arena = arena, .source = source};
    const int at = kernel_named(parse_program(&diags, source), kernel)->body.items[0]->span.begin;
    Text text = {.arena = arena};
    append_bytes(&text, source->text, at);
    append(&text, "schedule { %s }; ", directives);
    append_bytes(&text, source->text + at, source->length - at);
    return MAKE(arena, Source, source->name, text_string(&text), (int)text.length);
}

Compilation compile_with_schedule(Arena *arena, const Source *source, const CompileOptions *options,
                                  const char *directives) {
    if (directives) source = with_block(arena, source, options->kernel, directives);
    Diags diags = {.arena = arena, .source = source};
    const Program *program = parse_program(&diags, source);
    Item *kernel = kernel_named(program, options->kernel);
    Statements body = {0};
    EACH (statement, kernel->body)
        if (statement->type != STATEMENT_SCHEDULE) PUSH(arena, body, statement);
    if (directives) PUSH(arena, body, kernel->body.items[0]);
    kernel->body = body;
    return compile_program(diags, program, options);
}
