#include "driver/run/bindings.h"

#include "driver/range.h"
#include "driver/run/compress.h"
#include "eval/eval.h"
#include "evt_sparse.h"

#include <errno.h>
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

/* What the command line says about one input. */
typedef struct {
    enum { GIVEN_NOTHING, GIVEN_NUMBER, GIVEN_FILE } how;
    Number number;
    const char *path;
    Npy file;
} Given;

typedef struct {
    Arena *arena;
    const Graph *graph;
    Bindings *bindings;
    Point sizes;
    const char *size_origins[MAX_DIMS]; /* what set each size, or NULL */
    Given inputs[MAX_TENSORS];
} Binder;

/* ---- Sizes ---- */

/* Fails if the dimension already has another size. */
static bool set_size(Binder *binder, const Dim *dim, int64_t size, const char *origin) {
    const char **earlier = &binder->size_origins[dim->index];
    int64_t *known = &binder->sizes.along[dim->index];
    if (!*earlier) {
        *earlier = origin;
        *known = size;
    }
    if (*known == size) return true;
    print_error("%s is %" PRId64 " in %s, but %" PRId64 " in %s", dim->name, *known, *earlier, size,
                origin);
    return false;
}

static Exit bind_size(Binder *binder, const Dim *dim, const char *text) {
    char *end;
    const long long size = strtoll(text, &end, 10);
    if (*end || size < 0 || size > INT32_MAX)
        return MISUSE("%s=%s: a size is a whole number from 0 to 2^31 - 1", dim->name, text);
    return set_size(binder, dim, size, "the command") ? EXIT_OK : EXIT_USAGE;
}

static void take_example_sizes(Binder *binder) {
    EACH (tensor, binder->graph->tensors)
        for (int i = 0; tensor->example && i < tensor->rank; i++)
            if (!binder->size_origins[tensor->dims[i]->index])
                set_size(binder, tensor->dims[i], tensor->example->shape[i], "an example");
}

static Exit require_sizes(const Binder *binder) {
    Text example = {.arena = binder->arena};
    EACH (dim, binder->graph->dims)
        if (!binder->size_origins[dim->index]) append(&example, " %s=512", dim->name);
    if (!example.length) return EXIT_OK;
    return MISUSE("%s needs sizes, from input files or as in:%s", binder->graph->name,
                  text_string(&example));
}

static Exit require_whole_groups(const Binder *binder) {
    EACH (tensor, binder->graph->tensors) {
        if (!tensor->sparse) continue;
        const Dim *dim = contiguous_dim(tensor);
        const int64_t size = binder->sizes.along[dim->index];
        if (size % EVT_SPARSE_GROUP)
            return FAIL("%s is %" PRId64
                        ", but %s is sparse along it and so needs a multiple of %d",
                        dim->name, size, tensor->name, EVT_SPARSE_GROUP);
    }
    return EXIT_OK;
}

/* There are two copies of each tensor: ours, and the simulator's or the reference's. */
static Exit require_memory(const Binder *binder) {
    double needed = 0;
    EACH (tensor, binder->graph->tensors) needed += 2 * array_bytes(tensor, &binder->sizes);
    const double present = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    if (needed <= present) return EXIT_OK;
    return FAIL("these sizes need %.3g GB of memory, and this machine has %.3g GB", needed / 1e9,
                present / 1e9);
}

/* Past this, the simulator would take an hour or more. */
static Exit require_patience(const Binder *binder) {
    enum { MOST_BITS = 40 };
    const double work = problem_multiply_adds(&(Problem){binder->graph, binder->sizes});
    if (work <= ldexp(1, MOST_BITS)) return EXIT_OK;
    return FAIL("these sizes take %.3g multiply-adds, and without a GPU the limit is 2^%d, or %.3g",
                work, MOST_BITS, ldexp(1, MOST_BITS));
}

/* ---- Tensors ---- */

static bool parse_number(const char *text, Number *number) {
    char *end;
    errno = 0;
    *number = strtold(same(text, "true") ? "1" : same(text, "false") ? "0" : text, &end);
    if (errno == ERANGE && isinf(*number)) *number = copysignl(LDBL_MAX, *number);
    return !*end;
}

static Exit bind_number(Binder *binder, const Tensor *tensor, const char *text, Number number) {
    if (tensor->use == EVT_OUTPUT || tensor->rank > 0)
        return MISUSE("%s=%s: %s is %s, and takes a .npy file", tensor->name, text, tensor->name,
                      tensor->use == EVT_OUTPUT ? "an output" : "not a scalar");
    const char *problem = range_problem(binder->arena, tensor->dtype, number);
    if (problem) return MISUSE("%s=%s: that is %s", tensor->name, text, problem);
    binder->inputs[tensor->index] = (Given){.how = GIVEN_NUMBER, .number = number};
    return EXIT_OK;
}

static Exit bind_file(Binder *binder, const Tensor *tensor, const char *path) {
    Arena *arena = binder->arena;
    Npy npy;
    TRY(npy_read(arena, path, &npy));
    const char *shape = npy_shape_text(arena, &npy);
    const bool one_value = tensor->rank == 0 && npy.rank == 1 && npy.shape[0] == 1;
    if (npy.rank != tensor->rank && !one_value)
        return FAIL("'%s' has the shape %s, but %s is %s", path, shape, tensor->name,
                    tensor_type_text(arena, tensor));
    const char *origin = format(arena, "'%s' (%s: %s, shape %s)", path, tensor->name,
                                tensor_type_text(arena, tensor), shape);
    for (int i = 0; i < tensor->rank; i++)
        if (!set_size(binder, tensor->dims[i], npy.shape[i], origin)) return EXIT_FAILED;
    binder->inputs[tensor->index] = (Given){.how = GIVEN_FILE, .path = path, .file = npy};
    PUSH(arena, binder->bindings->files_read, path);
    return EXIT_OK;
}

static Exit bind_tensor(Binder *binder, const Tensor *tensor, const char *text) {
    Number number;
    if (parse_number(text, &number)) return bind_number(binder, tensor, text, number);
    if (tensor->use == EVT_OUTPUT) {
        if (same(text, "-")) return MISUSE("%s=-: standard output is for the report", tensor->name);
        binder->bindings->destinations[tensor->index] = text;
        return EXIT_OK;
    }
    if (tensor->rank == 0 && access(text, F_OK) != 0)
        return MISUSE("%s=%s: that is neither a number nor a file", tensor->name, text);
    return bind_file(binder, tensor, text);
}

static Exit fill_input(Arena *arena, const Given *given, const Array *array, const Point *sizes) {
    const Tensor *tensor = array->tensor;
    if (given->how == GIVEN_NUMBER) encode_given(tensor->dtype, given->number, array->data);
    if (given->how != GIVEN_FILE) return EXIT_OK;
    const char *origin = format(arena, "%s ('%s')", tensor->name, given->path);
    TRY(check_range(arena, &given->file, tensor->dtype, origin));
    npy_load(&given->file, array, sizes);
    if (tensor->example && !npy_equals(&given->file, array, sizes))
        return FAIL("'%s' has different values in elements that the example of %s puts at one "
                    "address",
                    given->path, tensor->name);
    return tensor->sparse ? check_sparsity(array, sizes, origin) : EXIT_OK;
}

/* A file of results must not pass for real if one forgotten input made it random. */
static Exit require_all_or_none(const Binder *binder) {
    Strings missing = {0};
    const Tensor *saved = NULL;
    bool any_given = false;
    EACH (tensor, binder->graph->tensors) {
        if (!saved && binder->bindings->destinations[tensor->index]) saved = tensor;
        if (binder->inputs[tensor->index].how != GIVEN_NOTHING)
            any_given = true;
        else if (tensor->use != EVT_OUTPUT && point_count(tensor_dims(tensor), &binder->sizes) > 0)
            PUSH(binder->arena, missing, tensor->name);
    }
    if (!saved || !any_given || missing.count == 0) return EXIT_OK;
    return MISUSE("%s would be saved, but %s would be random: give every input, or none",
                  saved->name, list_text(binder->arena, missing, "and"));
}

/* ---- Names ---- */

static Exit unknown_name(const Binder *binder, const char *name) {
    const Graph *graph = binder->graph;
    const int count = graph->dims.count + graph->tensors.count;
    Text names = {.arena = binder->arena};
    EACH (dim, graph->dims) append_listed(&names, dim->name, dim->index, count, "and");
    EACH (tensor, graph->tensors)
        append_listed(&names, tensor->name, graph->dims.count + tensor->index, count, "and");
    return MISUSE("%s has no size or tensor '%s', only %s; a const is set with -D", graph->name,
                  name, text_string(&names));
}

static Exit bind_name(Binder *binder, const Define *assignment) {
    EACH (dim, binder->graph->dims)
        if (same(dim->name, assignment->name)) return bind_size(binder, dim, assignment->value);
    EACH (tensor, binder->graph->tensors)
        if (same(tensor->name, assignment->name))
            return bind_tensor(binder, tensor, assignment->value);
    return unknown_name(binder, assignment->name);
}

static Exit bind_names(Binder *binder, Defines assignments) {
    EACH (dim, binder->graph->dims)
        if (dim->fixed != SIZE_AT_RUN_TIME) set_size(binder, dim, dim->fixed, "the kernel");
    Map seen = {.arena = binder->arena};
    EACH (assignment, assignments) {
        if (map_get(&seen, assignment->name)) return MISUSE("%s is given twice", assignment->name);
        map_put(&seen, assignment->name, assignment);
        TRY(bind_name(binder, assignment));
    }
    take_example_sizes(binder);
    TRY(require_sizes(binder));
    return require_whole_groups(binder);
}

Exit bind_sizes(Arena *arena, const Graph *graph, Defines assignments, Bindings *bindings) {
    *bindings = (Bindings){0};
    Binder binder = {.arena = arena, .graph = graph, .bindings = bindings};
    TRY(bind_names(&binder, assignments));
    bindings->problem = (Problem){graph, binder.sizes};
    return EXIT_OK;
}

Exit bind_arguments(Arena *arena, const Graph *graph, Defines assignments, bool on_gpu,
                    Bindings *bindings) {
    *bindings = (Bindings){0};
    Binder binder = {.arena = arena, .graph = graph, .bindings = bindings};
    TRY(bind_names(&binder, assignments));
    TRY(require_all_or_none(&binder));
    TRY(require_memory(&binder));
    if (!on_gpu) TRY(require_patience(&binder));
    bindings->problem = problem_new(arena, graph, &binder.sizes);
    bool given[MAX_TENSORS] = {0};
    for (int i = 0; i < graph->tensors.count; i++) {
        TRY(fill_input(arena, &binder.inputs[i], &bindings->problem.arrays[i], &binder.sizes));
        given[i] = binder.inputs[i].how != GIVEN_NOTHING;
        bindings->problem.drawn[i] = !given[i] && graph->tensors.items[i]->use != EVT_OUTPUT;
    }
    draw_inputs(&bindings->problem, given);
    return EXIT_OK;
}
