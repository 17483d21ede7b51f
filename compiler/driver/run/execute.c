/* Runs loaded kernels on a problem, as a C program would. */
#include "driver/run/run.h"
#include "passes/passes.h"

#define RUNTIME_TRY(function, ...) \
    TRY(binary_status(execution->binary, execution->binary->function(__VA_ARGS__)))

enum { GUARD_BYTES = 4096, ALLOCATION_ALIGN = 256 };

/* Device memory that holds some bytes between two stretches of poison. */
typedef struct {
    const char *name;
    uint8_t *data;
    size_t bytes;
} Guarded;

/* A copy of every tensor, by Tensor.index. */
typedef struct {
    Guarded tensors[MAX_TENSORS], companions[MAX_TENSORS];
} Set;

struct Execution {
    Arena *arena;
    const Binary *binary;
    const Interface *kernel;
    const Problem *problem;
    Stored stored[MAX_TENSORS];
    bool gains_from_alignment[MAX_TENSORS];
    VEC(Set *) sets;
    VEC(void *) allocations;
};

/* ---- Device memory ---- */

/* The address lies `skew` bytes past a multiple of `align`. */
static Exit reserve(Execution *execution, Guarded *memory, size_t align, size_t skew) {
    void *allocation = NULL;
    RUNTIME_TRY(alloc, &allocation, memory->bytes + 2 * GUARD_BYTES + align + skew);
    PUSH(execution->arena, execution->allocations, allocation);
    uint8_t *first = (uint8_t *)allocation + GUARD_BYTES;
    memory->data = first + -(uintptr_t)first % align + skew;
    return EXIT_OK;
}

static Exit fill(const Execution *execution, const Guarded *memory, const uint8_t *contents) {
    uint8_t guard[GUARD_BYTES];
    memset(guard, POISON, sizeof guard);
    RUNTIME_TRY(upload, memory->data - GUARD_BYTES, guard, GUARD_BYTES);
    RUNTIME_TRY(upload, memory->data, contents, memory->bytes);
    RUNTIME_TRY(upload, memory->data + memory->bytes, guard, GUARD_BYTES);
    return EXIT_OK;
}

static Exit check_guards(const Execution *execution, const Guarded *memory) {
    uint8_t guard[GUARD_BYTES];
    RUNTIME_TRY(download, guard, memory->data - GUARD_BYTES, GUARD_BYTES);
    if (!is_poison(guard, GUARD_BYTES))
        return FAIL("the kernel wrote before the start of %s", memory->name);
    RUNTIME_TRY(download, guard, memory->data + memory->bytes, GUARD_BYTES);
    if (!is_poison(guard, GUARD_BYTES))
        return FAIL("the kernel wrote past the end of %s", memory->name);
    return EXIT_OK;
}

/* An array has a byte for each nibble, and the device one for every two. */
static size_t bytes_on_device(const Array *array) {
    return ceil_div((int64_t)array->bytes, least_alignment(array->tensor->dtype));
}

static Exit upload_array(const Execution *execution, const Guarded *memory, const Array *array) {
    if (!dtype_is_nibble(array->tensor->dtype)) return fill(execution, memory, array->data);
    Arena scratch = {0};
    const Exit status = fill(execution, memory, array_packed(&scratch, array));
    arena_free(&scratch);
    return status;
}

static Exit download_array(const Execution *execution, const Guarded *memory, const Array *array) {
    RUNTIME_TRY(download, array->data, memory->data, memory->bytes);
    if (dtype_is_nibble(array->tensor->dtype)) array_unpack(array);
    return EXIT_OK;
}

/* ---- The argument struct ---- */

static void set_tensor_field(const Execution *execution, const Set *set, const Field *field,
                             void *slot) {
    const Tensor *tensor = field->tensor;
    const Array *array = &execution->stored[tensor->index].data;
    if (field->role == FIELD_SCALAR)
        dtype_encode(by_value_dtype(tensor->dtype), dtype_decode(tensor->dtype, array->data), slot);
    else
        *(const void **)slot = field->role == FIELD_DATA
                                   ? (const void *)set->tensors[tensor->index].data
                                   : array->strides;
}

static const void *new_args(const Execution *execution, const Set *set, const Guarded *workspace) {
    uint8_t *args = NEW(execution->arena, uint8_t, execution->kernel->bytes);
    EACH (field, execution->kernel->fields) {
        void *slot = args + field->offset;
        switch (field->role) {
        case FIELD_SIZE:
            *(int64_t *)slot = execution->problem->sizes.along[field->dim->index];
            break;
        case FIELD_SCALAR:
        case FIELD_DATA:
        case FIELD_STRIDES: set_tensor_field(execution, set, field, slot); break;
        case FIELD_METADATA: *(void **)slot = set->companions[field->tensor->index].data; break;
        case FIELD_WORKSPACE: *(void **)slot = workspace->data; break;
        case FIELD_WORKSPACE_SIZE: *(size_t *)slot = workspace->bytes; break;
        }
    }
    return args;
}

/* ---- The problem ---- */

Execution *begin_execution(Arena *arena, const Binary *binary, const Compilation *compilation,
                           const Problem *problem) {
    catch_crashes(binary->cuda->name);
    Execution *execution = MAKE(arena, Execution, arena, binary, compilation->chosen, problem);
    EACH (variant, compilation->variants) {
        EACH (task, variant->placement->tasks) {
            const Nodes unsure = unsure_of_alignment(variant->graph, task);
            EACH (access, unsure)
                if (access->tensor->use != EVT_WORKSPACE)
                    execution->gains_from_alignment[access->tensor->index] = true;
        }
    }
    return execution;
}

/* Below 16 bytes, the address gets no more alignment than the kernel was promised. But a row kernel
 * looks for itself, and so finds what an allocator would give it, unless the source says less. */
static size_t skew_of(const Execution *execution, const Tensor *tensor) {
    const size_t bits = dtype_bits(tensor->dtype), align = tensor->align * bits / 8;
    if (tensor->example) return tensor->example->offset % ALLOCATION_ALIGN * bits / 8;
    if (execution->gains_from_alignment[tensor->index] && tensor->align_span.begin < 0) return 0;
    return align < TMA_ALIGN_BYTES ? align : 0;
}

static Exit fill_tensor(const Execution *execution, const Set *set, const Stored *stored) {
    const Tensor *tensor = stored->data.tensor;
    if (stored->companion) TRY(fill(execution, &set->companions[tensor->index], stored->companion));
    return upload_array(execution, &set->tensors[tensor->index], &stored->data);
}

static Exit place_tensor(Execution *execution, Set *set, const Tensor *tensor) {
    if (tensor->by_value) return EXIT_OK;
    const Stored *stored = &execution->stored[tensor->index];
    Guarded *memory = &set->tensors[tensor->index], *companion = &set->companions[tensor->index];
    *companion = (Guarded){.name = tensor->name, .bytes = stored->companion_bytes};
    *memory = (Guarded){.name = tensor->name, .bytes = bytes_on_device(&stored->data)};
    if (stored->companion) TRY(reserve(execution, companion, TMA_ALIGN_BYTES, 0));
    TRY(reserve(execution, memory, (size_t)tensor->align * dtype_bits(tensor->dtype) / 8,
                skew_of(execution, tensor)));
    return tensor->use == EVT_OUTPUT ? EXIT_OK : fill_tensor(execution, set, stored);
}

Exit place_problem(Execution *execution, int sets) {
    const Problem *problem = execution->problem;
    for (int i = 0; i < problem->graph->tensors.count; i++)
        TRY(stored_form(execution->arena, &problem->arrays[i], &problem->sizes,
                        &execution->stored[i]));
    while (execution->sets.count < sets) {
        PUSH(execution->arena, execution->sets, NEW(execution->arena, Set, 1));
        EACH (tensor, problem->graph->tensors)
            TRY(place_tensor(execution, LAST(execution->sets), tensor));
    }
    return EXIT_OK;
}

static Exit refill(const Execution *execution, Arena *scratch, const Array *array) {
    Stored stored;
    TRY(stored_form(scratch, array, &execution->problem->sizes, &stored));
    EACH (set, execution->sets) TRY(fill_tensor(execution, set, &stored));
    return EXIT_OK;
}

Exit swap_operands(Execution *execution, bool realistic) {
    const Problem *problem = execution->problem;
    Exit status = EXIT_OK;
    EACH (tensor, problem->graph->tensors) {
        if (status != EXIT_OK || !problem->drawn[tensor->index] || tensor->use != EVT_OPERAND ||
            dtype_kind(tensor->dtype) != KIND_FLOAT)
            continue;
        Arena scratch = {0};
        const Array array = realistic ? array_new(&scratch, tensor, &problem->sizes)
                                      : problem->arrays[tensor->index];
        if (realistic) draw_input(problem, &array, (DrawStyle){.realistic = true});
        status = refill(execution, &scratch, &array);
        arena_free(&scratch);
    }
    return status;
}

bool device_works(const Execution *execution) {
    uint8_t byte;
    return execution->binary->download(&byte, execution->allocations.items[0], 1) == EVT_OK;
}

void end_execution(Execution *execution) {
    EACH (allocation, execution->allocations) execution->binary->free(allocation);
    stop_catching_crashes();
}

/* ---- A launch ---- */

size_t workspace_bytes(const Trial *trial) {
    const Set *first = trial->execution->sets.items[0];
    return trial->binary->workspace_size(new_args(trial->execution, first, &(Guarded){0}));
}

static Exit place_workspace(const Trial *trial, Guarded *workspace) {
    *workspace = (Guarded){.name = "its workspace", .bytes = workspace_bytes(trial)};
    TRY(reserve(trial->execution, workspace, TMA_ALIGN_BYTES, 0));
    Arena scratch = {0};
    uint8_t *poison = memset(NEW(&scratch, uint8_t, workspace->bytes), POISON, workspace->bytes);
    const Exit status = fill(trial->execution, workspace, poison);
    arena_free(&scratch);
    return status;
}

/* An earlier kernel's results must not pass for this one's. */
static Exit poison_outputs(const Execution *execution) {
    EACH (tensor, execution->problem->graph->cuts) {
        const Array *array = &execution->problem->arrays[tensor->index];
        if (!execution->problem->decoded[tensor->index]) memset(array->data, POISON, array->bytes);
    }
    EACH (tensor, execution->problem->graph->tensors) {
        if (tensor->use != EVT_OUTPUT) continue;
        const Array *array = &execution->problem->arrays[tensor->index];
        memset(array->data, POISON, array->bytes);
        if (tensor->scattered) array_clear(array, &execution->problem->sizes);
        TRY(upload_array(execution, &execution->sets.items[0]->tensors[tensor->index], array));
    }
    return EXIT_OK;
}

static Exit collect(const Execution *execution) {
    EACH (tensor, execution->problem->graph->tensors) {
        if (tensor->use != EVT_OUTPUT) continue;
        const Array *array = &execution->problem->arrays[tensor->index];
        const Guarded *memory = &execution->sets.items[0]->tensors[tensor->index];
        TRY(download_array(execution, memory, array));
        TRY(check_guards(execution, memory));
        if (!array_padding_is_poison(array, &execution->problem->sizes))
            return FAIL("the kernel wrote to the padding between the rows of %s", tensor->name);
    }
    return EXIT_OK;
}

typedef struct {
    const Execution *execution;
    evt_status status;
    bool seen[MAX_TENSORS];
} Collector;

static void download(Collector *collector, const Array *array, const void *data) {
    if (array->bytes && collector->status == EVT_OK)
        collector->status = collector->execution->binary->download(array->data, data, array->bytes);
}

/* The sorted operand has one dimension for its rows, and then its others. */
static void unsort_operand(Collector *collector, const Array *array, const void *data,
                           const void *places, DimSet rows) {
    const Problem *problem = collector->execution->problem;
    const Dim *slot = first_dim(problem->graph, rows);
    Tensor table = {.dtype = EVT_I32, .align = TMA_ALIGN_BYTES / sizeof(int32_t)};
    Tensor sorted = {
        .dtype = array->tensor->dtype, .rank = 1, .dims = {slot}, .align = array->tensor->align};
    EACH (dim, problem->graph->dims)
        if (rows & dim_bit(dim)) table.dims[table.rank++] = dim;
    for (int i = 0; i < array->tensor->rank; i++)
        if (!(rows & dim_bit(array->tensor->dims[i])))
            sorted.dims[sorted.rank++] = array->tensor->dims[i];

    Arena scratch = {0};
    const Array where = array_new(&scratch, &table, &problem->sizes);
    download(collector, &where, places);
    Point sizes = problem->sizes;
    int64_t *slots = &sizes.along[slot->index];
    *slots = 0;
    for (Walk walk = walk_start(rows, &problem->sizes); !walk.done; walk_next(&walk))
        *slots = evt_larger(*slots, (int64_t)array_get(&where, &walk.at) + 1);
    const Array held = array_new(&scratch, &sorted, &sizes);
    download(collector, &held, data);
    for (Walk walk = walk_start(array_rows(array), &problem->sizes); !walk.done; walk_next(&walk)) {
        Point from = walk.at;
        from.along[slot->index] = (int64_t)array_get(&where, &walk.at);
        if (from.along[slot->index] >= 0)
            memcpy(array_element(array, &walk.at), array_element(&held, &from), array->row_bytes);
    }
    arena_free(&scratch);
}

/* The output at this address, or NULL. */
static const Array *output_at(const Execution *execution, const void *data) {
    EACH (tensor, execution->problem->graph->tensors) {
        const Array *array = &execution->problem->arrays[tensor->index];
        if (tensor->use == EVT_OUTPUT && array->bytes &&
            execution->sets.items[0]->tensors[tensor->index].data == data)
            return array;
    }
    return NULL;
}

/* An output that holds an operand has the same rows, but strides of its own. */
static void copy_operand(Collector *collector, const Array *array, const Array *output,
                         const void *data) {
    download(collector, output, data);
    for (Walk walk = walk_start(array_rows(array), &collector->execution->problem->sizes);
         !walk.done; walk_next(&walk))
        memcpy(array_element(array, &walk.at), array_element(output, &walk.at), array->row_bytes);
}

/* The workspace has the problem's own layout. A later launch may use its place again. */
static void collect_operand(void *context, int index, const void *data, const void *places,
                            DimSet rows) {
    Collector *collector = context;
    const Array *array = &collector->execution->problem->arrays[index];
    collector->seen[index] = true;
    collector->execution->problem->decoded[index] = false;
    const Array *output = array->bytes ? output_at(collector->execution, data) : NULL;
    if (output)
        copy_operand(collector, array, output, data);
    else if (rows && array->bytes)
        unsort_operand(collector, array, data, places, rows);
    else
        download(collector, array, data);
}

static void decode_unseen(const Collector *collector) {
    const Problem *problem = collector->execution->problem;
    EACH (tensor, problem->graph->cuts) {
        if (collector->seen[tensor->index] || problem->decoded[tensor->index]) continue;
        Arena scratch = {0};
        Graph fused = *problem->graph;
        fused.arena = &scratch;
        fuse_multiply_adds(NULL, &fused);
        problem->decoded[tensor->index] = decode_on_host(problem, &fused, tensor);
        arena_free(&scratch);
    }
}

static Exit launch_and_watch(const Trial *trial) {
    const Binary *binary = trial->binary;
    Collector collector = {trial->execution};
    *binary->watcher = (Watcher){collect_operand, &collector};
    const evt_status status = binary->launch(trial->launch.args[0], NULL);
    *binary->watcher = (Watcher){0};
    TRY(binary_status(trial->execution->binary, collector.status));
    if (status == EVT_OK) decode_unseen(&collector);
    return binary_status(binary, status);
}

Exit execute(Trial *trial) {
    Execution *execution = trial->execution;
    const Binary *binary = trial->binary;
    Guarded workspace;
    TRY(place_workspace(trial, &workspace));
    TRY(poison_outputs(execution));
    const void **args = NEW(execution->arena, const void *, execution->sets.count);
    for (int i = 0; i < execution->sets.count; i++)
        args[i] = new_args(execution, execution->sets.items[i], &workspace);
    trial->launch = (evt_contender){binary->launch, args, execution->sets.count};
    TRY(launch_and_watch(trial));
    TRY(collect(execution));
    return check_guards(execution, &workspace);
}

/* ---- Elements that are never written ---- */

/* Counts the elements that are poison in `array` and, unless `again` is NULL, zeros in that. */
static int64_t count_untouched(const Array *array, const uint8_t *again, const Point *sizes,
                               Point *first) {
    static const uint8_t zeros[sizeof(int64_t)];
    const size_t width = dtype_bytes(array->tensor->dtype);
    int64_t count = 0;
    for (Walk walk = walk_start(array_rows(array), sizes); !walk.done; walk_next(&walk)) {
        const size_t row = array_element(array, &walk.at) - array->data;
        for (size_t at = row, place = 0; at < row + array->row_bytes; at += width, place++) {
            if (array->data[at] != POISON || !is_poison(array->data + at, width)) continue;
            if (again && memcmp(again + at, zeros, width) != 0) continue;
            if (count++ == 0) *first = array_along_row(array, sizes, &walk.at, place);
        }
    }
    return count;
}

static Exit launch_over_zeros(const Trial *trial, Arena *scratch, Verdict *verdicts) {
    const Execution *execution = trial->execution;
    const Problem *problem = execution->problem;
    const Guarded *memory = execution->sets.items[0]->tensors;
    uint8_t *again[MAX_TENSORS] = {0};
    for (int i = 0; i < problem->graph->tensors.count; i++) {
        if (!verdicts[i].unwritten) continue;
        again[i] = NEW(scratch, uint8_t, problem->arrays[i].bytes);
        TRY(fill(execution, &memory[i], again[i]));
    }
    TRY(binary_status(trial->binary, trial->binary->launch(trial->launch.args[0], NULL)));
    for (int i = 0; i < problem->graph->tensors.count; i++) {
        if (!again[i]) continue;
        Array over_zeros = problem->arrays[i];
        over_zeros.data = again[i];
        TRY(download_array(execution, &memory[i], &over_zeros));
        verdicts[i].unwritten = count_untouched(&problem->arrays[i], again[i], &problem->sizes,
                                                &verdicts[i].first_unwritten);
    }
    return EXIT_OK;
}

/* Adds to the verdicts what the kernel did not write. If an element still holds poison, which may
 * be its right value, this launches it again over other bytes. */
static Exit find_unwritten(const Trial *trial, Verdict *verdicts) {
    const Problem *problem = trial->execution->problem;
    bool suspected = false;
    EACH (tensor, problem->graph->tensors) {
        Verdict *verdict = &verdicts[tensor->index];
        if (tensor->use != EVT_OUTPUT || verdict->wrong) continue;
        verdict->unwritten = count_untouched(&problem->arrays[tensor->index], NULL, &problem->sizes,
                                             &verdict->first_unwritten);
        suspected |= verdict->unwritten > 0;
    }
    if (!suspected) return EXIT_OK;
    Arena scratch = {0};
    const Exit status = launch_over_zeros(trial, &scratch, verdicts);
    arena_free(&scratch);
    return status;
}

Exit check_launch(Trial *trial) {
    const Execution *execution = trial->execution;
    Verdict *verdicts = compare_with_oracle(execution->arena, trial->oracle);
    TRY(find_unwritten(trial, verdicts));
    trial->verdicts = verdicts;
    return report_failures(execution->arena, execution->problem, verdicts);
}
