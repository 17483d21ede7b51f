#include "driver/compile.h"

#include "driver/anthology.h"
#include "driver/kernels.h"
#include "passes/passes.h"

typedef struct {
    const CompileOptions *options;
    Compilation result;
    Module whole; /* with no strategies */
    Text dump;
} Compiler;

/* ---- Checking ---- */

static bool is_named(const CompileOptions *options, const Graph *graph) {
    return options->kernel && same(graph->name, options->kernel);
}

bool is_left_out(const CompileOptions *options, const Graph *graph) {
    return options->kernel && options->others != OTHERS_COMPILED && !is_named(options, graph);
}

/* The kernels that go on to be compiled. */
static Graphs check_kernels(Diags *diags, const Program *program, const CompileOptions *options) {
    Graphs kept = {0};
    check_kernel_count(diags, program);
    if (diags->errors) return kept;
    if (options->kernel) diags->focus = kernel_span(diags->source, program, options->kernel);
    const Graphs graphs = check_program(diags, program, options->defines);
    diags->focus = (Span){0, 0};
    if (!diags->errors) apply_examples(diags, graphs, options->examples);
    EACH (graph, graphs)
        if (!is_left_out(options, graph)) PUSH(diags->arena, kept, graph);
    return kept;
}

/* ---- Planning and lowering ---- */

/* A module of this kernel alone, which is whole only if there was no error. */
static Module plan_kernel(Compiler *c, Diags *diags, Interface *interface, Graph *graph) {
    Arena *arena = diags->arena;
    widen_integer_sums(graph);
    const Strategies strategies =
        make_strategies(diags, graph, c->options->target, c->options->single);
    Module part = c->whole;
    part.diags = diags;
    part.interfaces = (Interfaces){0};
    PUSH(arena, part.interfaces, interface);
    PUSH(arena, part.kernels, arena_copy(arena, &strategies, sizeof strategies));
    if (diags->errors) return part;

    if (c->options->dumps & DUMP_TENSORS) dump_tensors(&c->dump, LAST(strategies));
    if (c->options->dumps & DUMP_GRAPH) dump_graph(&c->dump, LAST(strategies)->graph);
    if (c->options->dumps & DUMP_DOT) dump_dot(&c->dump, LAST(strategies)->graph);
    if (c->options->dumps & DUMP_PLAN) dump_plan(&c->dump, strategies);
    return part;
}

static void choose(Compilation *result, const Module *part) {
    result->chosen = part->interfaces.items[0];
    result->strategies = *part->kernels.items[0];
}

/* All that is made on the way is kept, for `evtc explain` and `evtc tune`. */
static void compile_only_kernel(Compiler *c, Graph *graph) {
    Compilation *result = &c->result;
    Diags *diags = &result->diags;
    const Module module = plan_kernel(c, diags, c->whole.interfaces.items[0], graph);
    if (!diags->errors) result->unit = lower_module(diags->arena, &module);
    if (diags->errors) return;
    if (!c->options->kernel || is_named(c->options, graph)) choose(result, &module);
    result->cuda = generate_cuda(diags->arena, &module, result->unit);
    if (c->options->dumps & DUMP_KERNEL) dump_kernels(&c->dump, &module);
}

static void copy_diags(Diags *diags, const Diags *from) {
    static Diag *(*const report[])(Diags *, Span, const char *, ...) = {
        [DIAG_ERROR] = diag_error, [DIAG_WARNING] = diag_warning, [DIAG_NOTE] = diag_remark};
    EACH (diag, from->list) {
        Diag *copy = report[diag->severity](diags, diag->span, "%s", diag->message);
        EACH (note, diag->notes) diag_note(copy, note->span, "%s", note->message);
        if (diag->fix) diag_fix(copy, diag->fix_span, format(diags->arena, "%s", diag->fix));
    }
    diags->overflowed |= from->overflowed;
}

/* Only the kernel that the options name keeps its plans. */
static void add_kernel(Compiler *c, Interface *interface, Graph *graph, Anthology *cuda,
                       Anthology *dump) {
    Diags *diags = &c->result.diags;
    const bool named = is_named(c->options, graph);
    Arena scratch = {0};
    Graph passing = *graph;
    passing.arena = &scratch;
    Diags own = {named ? diags->arena : &scratch, diags->source};
    const Module part = plan_kernel(c, &own, interface, named ? graph : &passing);
    if (!own.errors) anthology_add(cuda, &scratch, part, false);
    if (!own.errors && (c->options->dumps & DUMP_KERNEL)) anthology_add(dump, &scratch, part, true);
    if (named) choose(&c->result, &part);
    if (own.errors || named || !c->options->kernel) copy_diags(diags, &own);
    arena_free(&scratch);
}

static void compile_several_kernels(Compiler *c, Graphs graphs) {
    Diags *diags = &c->result.diags;
    Anthology cuda = anthology_new(diags->arena, &c->whole);
    Anthology dump = anthology_new(diags->arena, &c->whole);
    for (int i = 0; i < graphs.count && cuda.length <= MAX_CUDA_BYTES; i++) {
        add_kernel(c, c->whole.interfaces.items[i], graphs.items[i], &cuda, &dump);
        if (cuda.length > MAX_CUDA_BYTES)
            diag_error(diags, graphs.items[i]->span,
                       "a file's kernels may come to at most %d MB of CUDA; split it here",
                       MAX_CUDA_BYTES >> 20);
    }
    if (diags->errors) return;
    c->result.cuda = anthology_finish(&cuda, &c->whole);
    append(&c->dump, "%s", dump.text);
}

/* ---- The whole ---- */

Compilation compile_program(Diags parsed, const Program *program, const CompileOptions *options) {
    Arena *arena = parsed.arena;
    Compiler c = {options, {parsed}, .dump = {.arena = arena}};
    Diags *diags = &c.result.diags;
    const Graphs graphs = diags->errors ? (Graphs){0} : check_kernels(diags, program, options);
    if (diags->errors) return c.result;

    c.result.kernels = interfaces_of(arena, graphs, is_reserved_globally);
    c.whole = (Module){diags->source,
                       options->defines,
                       c.result.kernels,
                       options->target,
                       .examples = options->examples,
                       .single = options->single};
    if (graphs.count == 1)
        compile_only_kernel(&c, graphs.items[0]);
    else
        compile_several_kernels(&c, graphs);
    if (diags->errors) return c.result;

    EACH (interface, c.result.kernels)
        if (options->dumps & DUMP_INTERFACE) dump_interface(&c.dump, interface);
    c.result.header = generate_header(arena, &c.whole);
    c.result.dump = text_string(&c.dump);
    return c.result;
}

Compilation compile(Arena *arena, const Source *source, const CompileOptions *options) {
    Diags diags = {.arena = arena, .source = source};
    const Program *program = parse_program(&diags, source);
    if (options->kernel && options->others == OTHERS_IGNORED && !diags.errors)
        program = isolate_kernel(&diags, program, options->kernel);
    return compile_program(diags, program, options);
}
