/* Runs the compiler's stages in order. */
#include "driver/compile.h"
#include "kernel/ir.h"
#include "lower/lower.h"
#include "passes/passes.h"

/* ---- A file of several kernels ---- */

/* The CUDA of a file with several kernels. A kernel's IR is many times the size of its text, so
 * each is printed as soon as it is lowered, and only the text is kept. */

typedef struct {
    Unit *file;     /* has no code, but holds the names that are taken */
    Map primitives; /* those in use, by name */
    VEC(const Primitive *) made_on_demand;
    char *text; /* of the kernels so far */
    size_t length;
} CudaFile;

/* `whole` has every kernel's interface, and no variants. */
static CudaFile cuda_file_new(Arena *arena, const Module *whole) {
    return (CudaFile){lower_module(arena, whole).unit,
                      {.arena = arena},
                      .text = memset(arena_resize(arena, NULL, 1), 0, 1)};
}

static const char *copy_string(Arena *arena, const char *string) {
    return string ? arena_copy(arena, string, strlen(string) + 1) : NULL;
}

static const Primitive *copy_primitive(Arena *arena, Primitive row) {
    row.name = copy_string(arena, row.name);
    row.doc = copy_string(arena, row.doc);
    row.body = copy_string(arena, row.body);
    row.simulated = copy_string(arena, row.simulated);
    return arena_copy(arena, &row, sizeof row);
}

static void keep_primitives(CudaFile *cuda, const Unit *unit) {
    Arena *arena = cuda->file->arena;
    EACH (primitive, unit->primitives) {
        if (map_get(&cuda->primitives, primitive->name)) continue;
        map_put(&cuda->primitives, primitive->name, cuda->file);
        if (primitive->id == P_NONE)
            PUSH(arena, cuda->made_on_demand, copy_primitive(arena, *primitive));
    }
}

/* In place: a Text would leave each of its smaller selves in the arena. */
static void insert(CudaFile *cuda, size_t at, const char *addition) {
    const size_t added = strlen(addition), moved = cuda->length - at + 1;
    cuda->length += added;
    cuda->text = arena_resize(cuda->file->arena, cuda->text, cuda->length + 1);
    memmove(cuda->text + at + added, cuda->text + at, moved);
    memcpy(cuda->text + at, addition, added);
}

/* Lowers and prints the one kernel of `part`, and keeps nothing that is in `scratch`. */
static void cuda_file_add(CudaFile *cuda, Arena *scratch, Module part, bool show_effects) {
    part.file = cuda->file;
    const Unit *unit = lower_module(scratch, &part).unit;
    cuda->file->taken = unit->taken;
    keep_primitives(cuda, unit);

    Text text = {.arena = scratch};
    print_unit(&text, unit, show_effects);
    insert(cuda, cuda->length, text_string(&text));
}

/* Puts the file's opening before the kernels, and returns the whole. */
static const char *cuda_file_finish(CudaFile *cuda, const Module *whole) {
    Unit opening = {cuda->file->arena};
    EACH_PRIMITIVE (row)
        if (map_get(&cuda->primitives, row->name)) PUSH(opening.arena, opening.primitives, row);
    EACH (primitive, cuda->made_on_demand) PUSH(opening.arena, opening.primitives, primitive);
    insert(cuda, 0, generate_cuda(opening.arena, whole, &opening));
    insert(cuda, cuda->length, cuda_ending(whole));
    return cuda->text;
}

/* ---- Checking ---- */

enum { MAX_KERNELS = 4096 };

/* The program without its other kernels, which a -D or an example meant for this one might not
 * suit. It is an error if no kernel has that name. */
static const Program *isolate_kernel(Diags *diags, const Program *program, const char *name) {
    Arena *arena = diags->arena;
    const Strings names = kernel_names(arena, program);
    if (names.count && !kernel_named(program, name)) /* the checker reports a file with none */
        diag_error(diags, NOWHERE, "there is no kernel '%s', only %s", name,
                   list_text(arena, names, "and"));
    Program *isolated = NEW(arena, Program, 1);
    EACH (item, program->items)
        if (item->type != ITEM_KERNEL || same(item->name.text, name))
            PUSH(arena, isolated->items, item);
    return isolated;
}

static void check_kernel_count(Diags *diags, const Program *program) {
    int count = 0;
    EACH (item, program->items)
        if (item->type == ITEM_KERNEL && ++count == MAX_KERNELS + 1)
            diag_error(diags, item->name.span, "a file may have at most %d kernels; split it here",
                       MAX_KERNELS);
}

static bool is_named(const CompileOptions *options, const Graph *graph) {
    return options->kernel && same(graph->name, options->kernel);
}

bool is_left_out(const CompileOptions *options, const Graph *graph) {
    return options->kernel && options->others != OTHERS_COMPILED && !is_named(options, graph);
}

Graphs check_kernels(Diags *diags, const Program *program, const CompileOptions *options) {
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

typedef struct {
    const CompileOptions *options;
    Compilation result;
    Module whole; /* with no variants */
    Text dump;
} Compiler;

/* What a schedule says of Hopper is meant for Hopper, so only errors are of interest. */
static const Variants *plan_for_other_gpus(const Compiler *c, Diags *diags, const Graph *graph) {
    const Target *target = c->whole.target->fallback;
    Diags unheard = {diags->arena, diags->source};
    const Variants variants = make_variants(&unheard, graph, target, c->options->single);
    if (unheard.errors) make_variants(diags, graph, target, c->options->single);
    return arena_copy(diags->arena, &variants, sizeof variants);
}

/* A module of this kernel alone, which is whole only if there was no error. */
static Module plan_kernel(Compiler *c, Diags *diags, Interface *interface, Graph *graph) {
    Arena *arena = diags->arena;
    widen_integer_sums(graph);
    const Variants variants =
        make_variants(diags, graph, target_of(c->options->target), c->options->single);
    Module part = c->whole;
    part.diags = diags;
    part.interfaces = (Interfaces){0};
    PUSH(arena, part.interfaces, interface);
    PUSH(arena, part.kernels, arena_copy(arena, &variants, sizeof variants));
    if (!diags->errors && part.for_every_gpu) part.portable = plan_for_other_gpus(c, diags, graph);
    if (diags->errors) return part;

    if (c->options->dumps & DUMP_TENSORS) dump_tensors(&c->dump, LAST(variants));
    if (c->options->dumps & DUMP_GRAPH) dump_graph(&c->dump, LAST(variants)->graph);
    if (c->options->dumps & DUMP_DOT) dump_dot(&c->dump, LAST(variants)->graph);
    if (c->options->dumps & DUMP_PLAN) dump_plan(&c->dump, variants);
    if ((c->options->dumps & DUMP_PLAN) && part.portable) dump_plan(&c->dump, *part.portable);
    return part;
}

static void choose(Compilation *result, const Module *part) {
    result->chosen = part->interfaces.items[0];
    result->variants = *part->kernels.items[0];
}

/* All that is made on the way is kept, for `evtc explain` and `evtc tune`. */
static void compile_only_kernel(Compiler *c, Graph *graph) {
    Compilation *result = &c->result;
    Diags *diags = &result->diags;
    const Module module = plan_kernel(c, diags, c->whole.interfaces.items[0], graph);
    if (!diags->errors) result->lowered = lower_module(diags->arena, &module);
    if (diags->errors) return;
    if (!c->options->kernel || is_named(c->options, graph)) choose(result, &module);
    result->cuda =
        format(diags->arena, "%s%s", generate_cuda(diags->arena, &module, result->lowered.unit),
               cuda_ending(&module));
    if (c->options->dumps & DUMP_KERNEL) dump_kernels(&c->dump, &module);
}

static void copy_diags(Diags *diags, const Diags *from) {
    EACH (diag, from->list) {
        Diag *copy = diag_report(diags, diag->severity, diag->span, "%s", diag->message);
        EACH (note, diag->notes) diag_note(copy, note->span, "%s", note->message);
        if (diag->fix) diag_fix(copy, diag->fix_span, format(diags->arena, "%s", diag->fix));
    }
    diags->overflowed |= from->overflowed;
}

/* Only the kernel that the options name keeps its plans. */
static void add_kernel(Compiler *c, Interface *interface, Graph *graph, CudaFile *cuda,
                       CudaFile *dump) {
    Diags *diags = &c->result.diags;
    const bool named = is_named(c->options, graph);
    Arena scratch = {0};
    Graph passing = *graph;
    passing.arena = &scratch;
    Diags own = {named ? diags->arena : &scratch, diags->source};
    const Module part = plan_kernel(c, &own, interface, named ? graph : &passing);
    if (!own.errors) cuda_file_add(cuda, &scratch, part, false);
    if (!own.errors && (c->options->dumps & DUMP_KERNEL)) cuda_file_add(dump, &scratch, part, true);
    if (named) choose(&c->result, &part);
    if (own.errors || named || !c->options->kernel) copy_diags(diags, &own);
    arena_free(&scratch);
}

static void compile_several_kernels(Compiler *c, Graphs graphs) {
    Diags *diags = &c->result.diags;
    CudaFile cuda = cuda_file_new(diags->arena, &c->whole);
    CudaFile dump = cuda_file_new(diags->arena, &c->whole);
    for (int i = 0; i < graphs.count && cuda.length <= MAX_CUDA_BYTES; i++) {
        add_kernel(c, c->whole.interfaces.items[i], graphs.items[i], &cuda, &dump);
        if (cuda.length > MAX_CUDA_BYTES)
            diag_error(diags, graphs.items[i]->span,
                       "a file's kernels may come to at most %d MB of CUDA; split it here",
                       MAX_CUDA_BYTES >> 20);
    }
    if (diags->errors) return;
    c->result.cuda = cuda_file_finish(&cuda, &c->whole);
    append(&c->dump, "%s", dump.text);
}

/* ---- The whole ---- */

Compilation compile_program(Diags parsed, const Program *program, const CompileOptions *options) {
    Arena *arena = parsed.arena;
    Compiler c = {options, {parsed}, .dump = {.arena = arena}};
    Diags *diags = &c.result.diags;
    const Graphs graphs = diags->errors ? (Graphs){0} : check_kernels(diags, program, options);
    if (diags->errors) return c.result;

    c.result.kernels =
        interfaces_of(arena, graphs, options->prefix ? options->prefix : "", is_reserved_globally);
    c.whole = (Module){diags->source,
                       options->defines,
                       c.result.kernels,
                       target_of(options->target),
                       .examples = options->examples,
                       .single = options->single,
                       .for_every_gpu = options->for_every_gpu,
                       .standalone = options->standalone,
                       .prefix = options->prefix};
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

const Program *parse_kernels(Diags *diags, const CompileOptions *options) {
    const Program *program = parse_program(diags, diags->source);
    if (options->kernel && options->others == OTHERS_IGNORED && !diags->errors)
        return isolate_kernel(diags, program, options->kernel);
    return program;
}

Compilation compile(Arena *arena, const Source *source, const CompileOptions *options) {
    Diags diags = {.arena = arena, .source = source};
    const Program *program = parse_kernels(&diags, options);
    return compile_program(diags, program, options);
}

const Source *generated_source(Arena *arena, const Compilation *compilation) {
    const char *name = format(arena, "%s.cu", compilation->chosen->graph->name);
    return MAKE(arena, Source, name, compilation->cuda, (int)strlen(compilation->cuda));
}
