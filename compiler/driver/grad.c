/* evtc grad. */
#include "grad/grad.h"
#include "driver/command.h"

static const Source *printed_source(Arena *arena, const Options *options, const char *text) {
    return MAKE(arena, Source, format(arena, "<gradient of %s>", options->input), text,
                (int)strlen(text));
}

/* What the forward kernel saves takes shared memory, which its schedule may not have left. */
static const char *fitting_forward(Arena *arena, const Options *options, const char *items,
                                   const Gradient *gradient) {
    if (!gradient->unscheduled) return gradient->forward;
    Arena scratch = {0};
    const CompileOptions plain = {.target = options->compile.target,
                                  .for_every_gpu = options->compile.for_every_gpu,
                                  .single = true};
    const char *text = format(arena, "%s%s", items, gradient->forward);
    const int errors = compile(&scratch, printed_source(arena, options, text), &plain).diags.errors;
    arena_free(&scratch);
    return errors ? gradient->unscheduled : gradient->forward;
}

/* A backward pass can outgrow a limit that its kernel keeps. */
static Exit check_printed(Arena *arena, const Options *options, const char *text) {
    if (strlen(text) > MAX_SOURCE_BYTES)
        return FAIL("the gradient comes to more than %d MB; take one kernel with --kernel",
                    MAX_SOURCE_BYTES >> 20);
    Diags diags = {.arena = arena, .source = printed_source(arena, options, text)};
    const CompileOptions plain = {0};
    check_kernels(&diags, parse_kernels(&diags, &plain), &plain);
    return diags.errors ? report_diags(&diags, options) : EXIT_OK;
}

static Exit write_gradient(Arena *arena, const Options *options, const Diags *diags,
                           const char *text, const char *interface) {
    const char *path = options->output ? options->output : "-";
    Outputs outputs = {0};
    if (options->compile.dumps) add_output(arena, &outputs, "-", interface);
    if (!options->compile.dumps || !same(path, "-")) add_output(arena, &outputs, path, text);
    if (options->dependencies.is_wanted)
        add_dependency_file(arena, options, diags->source, &outputs);
    return check_and_write(
        arena, with_sources(arena, (Strings){0}, options, &(Compilation){*diags}), outputs);
}

Exit grad_command(Arena *arena, const Options *options) {
    Source source;
    TRY(read_source(arena, options->input, MAX_SOURCE_BYTES, &source));
    Diags diags = {.arena = arena, .source = &source};
    const Program *program = parse_kernels(&diags, &options->compile);
    const Graphs graphs = check_kernels(&diags, program, &options->compile);
    if (diags.errors) return report_diags(&diags, options);
    if (graphs.count > 1 && (options->wrt.count || options->of.count))
        return ask_for_kernel(arena, kernel_names(arena, program), options);

    const GradRequest request = {program, graphs, options->compile.defines, options->wrt,
                                 options->of};
    const Gradients derived = differentiate(&diags, &request);
    TRY(report_diags(&diags, options));
    Text text = {.arena = arena}, interface = {.arena = arena};
    append(&text, "%s", derived.opening);
    EACH (gradient, derived.kernels) {
        append(&text, "\n%s\n%s", fitting_forward(arena, options, derived.opening, gradient),
               gradient->backward);
        append(&interface, "%s", gradient->interface);
    }
    TRY(check_printed(arena, options, text_string(&text)));
    return write_gradient(arena, options, &diags, text_string(&text), text_string(&interface));
}
