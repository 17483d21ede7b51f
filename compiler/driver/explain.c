#include "driver/explain.h"

#include "driver/run/bindings.h"
#include "driver/translate.h"
#include "explain/explain.h"

/* Whether the kernel and its examples settle every size. */
static bool has_all_sizes(const Graph *graph) {
    DimSet in_examples = 0;
    EACH (tensor, graph->tensors)
        if (tensor->example) in_examples |= tensor_dims(tensor);
    EACH (dim, graph->dims)
        if (dim->fixed == SIZE_AT_RUN_TIME && !(in_examples & dim_bit(dim))) return false;
    return true;
}

Exit explain_command(Arena *arena, const Options *options) {
    Source source;
    Compilation compilation;
    Bindings bindings = {0};
    TRY(read_source(arena, options->input, MAX_SOURCE_BYTES, &source));
    TRY(compile_and_report(arena, &source, options, &compilation));
    TRY(require_chosen(arena, &compilation, options));
    Subject subject = {&compilation.diags, compilation.chosen, compilation.strategies,
                       compilation.unit, compilation.cuda};
    if (options->assignments.count || has_all_sizes(subject.interface->graph)) {
        TRY(bind_sizes(arena, subject.interface->graph, options->assignments, &bindings));
        subject.sizes = &bindings.problem.sizes;
    }

    Outputs outputs = {0};
    add_output(arena, &outputs, options->output ? options->output : "-",
               (options->html ? explain_as_html : explain_as_text)(arena, &subject));
    PUSH(arena, bindings.files_read, options->input);
    return check_and_write(arena, bindings.files_read, outputs);
}
