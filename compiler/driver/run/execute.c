#include "driver/run/execute.h"

#include "driver/run/compress.h"
#include "driver/run/crash.h"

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
    Guarded tensors[MAX_TENSORS], metadata[MAX_TENSORS];
} Set;

struct Execution {
    Arena *arena;
    const Binary *binary;
    const Interface *kernel;
    const Problem *problem;
    const Array *placed[MAX_TENSORS];          /* the problem's own, or its compressed form */
    const Compressed *compressed[MAX_TENSORS]; /* of a sparse operand */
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

/* ---- The argument struct ---- */

static void set_tensor_field(const Execution *execution, const Set *set, const Field *field,
                             void *slot) {
    const Tensor *tensor = field->tensor;
    const Array *array = execution->placed[tensor->index];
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
        case FIELD_METADATA: *(void **)slot = set->metadata[field->tensor->index].data; break;
        case FIELD_WORKSPACE: *(void **)slot = workspace->data; break;
        case FIELD_WORKSPACE_SIZE: *(size_t *)slot = workspace->bytes; break;
        }
    }
    return args;
}

/* ---- The problem ---- */

Execution *begin_execution(Arena *arena, const Binary *binary, const Interface *kernel,
                           const Problem *problem) {
    catch_crashes(binary->cuda->name);
    return MAKE(arena, Execution, arena, binary, kernel, problem);
}

/* Below 16 bytes, the address gets no more alignment than the kernel was promised. */
static size_t skew_of(const Tensor *tensor) {
    const size_t bytes = dtype_bytes(tensor->dtype), align = tensor->align * bytes;
    if (tensor->example) return tensor->example->offset % ALLOCATION_ALIGN * bytes;
    return align < BULK_ALIGN_BYTES ? align : 0;
}

static Exit choose_form(Execution *execution, const Tensor *tensor) {
    const Array *array = execution->placed[tensor->index] =
        &execution->problem->arrays[tensor->index];
    if (!tensor->sparse) return EXIT_OK;
    Compressed *compressed = NEW(execution->arena, Compressed, 1);
    execution->compressed[tensor->index] = compressed;
    execution->placed[tensor->index] = &compressed->data;
    return compress(execution->arena, array, &execution->problem->sizes, compressed);
}

static Exit place_metadata(Execution *execution, const Tensor *tensor, Guarded *memory) {
    const Compressed *compressed = execution->compressed[tensor->index];
    *memory = (Guarded){.name = tensor->name, .bytes = compressed->meta_bytes};
    TRY(reserve(execution, memory, BULK_ALIGN_BYTES, 0));
    return fill(execution, memory, compressed->meta);
}

static Exit place_tensor(Execution *execution, Set *set, const Tensor *tensor) {
    if (tensor->by_value) return EXIT_OK;
    if (tensor->sparse) TRY(place_metadata(execution, tensor, &set->metadata[tensor->index]));
    const Array *array = execution->placed[tensor->index];
    Guarded *memory = &set->tensors[tensor->index];
    *memory = (Guarded){.name = tensor->name, .bytes = array->bytes};
    TRY(reserve(execution, memory, (size_t)tensor->align * dtype_bytes(tensor->dtype),
                skew_of(tensor)));
    return tensor->use == EVT_OUTPUT ? EXIT_OK : fill(execution, memory, array->data);
}

Exit place_problem(Execution *execution, int sets) {
    EACH (tensor, execution->problem->graph->tensors) TRY(choose_form(execution, tensor));
    while (execution->sets.count < sets) {
        PUSH(execution->arena, execution->sets, NEW(execution->arena, Set, 1));
        EACH (tensor, execution->problem->graph->tensors)
            TRY(place_tensor(execution, LAST(execution->sets), tensor));
    }
    return EXIT_OK;
}

static Exit refill(Execution *execution, Arena *scratch, const Array *array) {
    const int index = array->tensor->index;
    Compressed compressed;
    if (array->tensor->sparse) {
        TRY(compress(scratch, array, &execution->problem->sizes, &compressed));
        EACH (set, execution->sets) TRY(fill(execution, &set->metadata[index], compressed.meta));
        array = &compressed.data;
    }
    EACH (set, execution->sets) TRY(fill(execution, &set->tensors[index], array->data));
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

size_t workspace_bytes(const Execution *execution, const Binary *binary) {
    return binary->workspace_size(new_args(execution, execution->sets.items[0], &(Guarded){0}));
}

static Exit place_workspace(Execution *execution, const Binary *binary, Guarded *workspace) {
    *workspace = (Guarded){.name = "its workspace", .bytes = workspace_bytes(execution, binary)};
    TRY(reserve(execution, workspace, BULK_ALIGN_BYTES, 0));
    Arena scratch = {0};
    uint8_t *poison = memset(NEW(&scratch, uint8_t, workspace->bytes), POISON, workspace->bytes);
    const Exit status = fill(execution, workspace, poison);
    arena_free(&scratch);
    return status;
}

/* An earlier kernel's results must not pass for this one's. */
static Exit poison_outputs(const Execution *execution) {
    EACH (tensor, execution->problem->graph->tensors) {
        if (tensor->use != EVT_OUTPUT) continue;
        const Array *array = &execution->problem->arrays[tensor->index];
        memset(array->data, POISON, array->bytes);
        TRY(fill(execution, &execution->sets.items[0]->tensors[tensor->index], array->data));
    }
    return EXIT_OK;
}

static Exit collect(const Execution *execution) {
    EACH (tensor, execution->problem->graph->tensors) {
        if (tensor->use != EVT_OUTPUT) continue;
        const Array *array = &execution->problem->arrays[tensor->index];
        const Guarded *memory = &execution->sets.items[0]->tensors[tensor->index];
        RUNTIME_TRY(download, array->data, memory->data, array->bytes);
        TRY(check_guards(execution, memory));
        if (!array_padding_is_poison(array, &execution->problem->sizes))
            return FAIL("the kernel wrote to the padding between the rows of %s", tensor->name);
    }
    return EXIT_OK;
}

Exit execute(Execution *execution, const Binary *binary, evt_contender *contender) {
    Guarded workspace;
    TRY(place_workspace(execution, binary, &workspace));
    TRY(poison_outputs(execution));
    const void **args = NEW(execution->arena, const void *, execution->sets.count);
    for (int i = 0; i < execution->sets.count; i++)
        args[i] = new_args(execution, execution->sets.items[i], &workspace);
    *contender = (evt_contender){binary->launch, args, execution->sets.count};
    TRY(binary_status(binary, binary->launch(args[0], NULL)));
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

static Exit launch_over_zeros(const Execution *execution, const Binary *binary, const void *args,
                              Arena *scratch, Verdict *verdicts) {
    const Problem *problem = execution->problem;
    const Guarded *memory = execution->sets.items[0]->tensors;
    uint8_t *again[MAX_TENSORS] = {0};
    for (int i = 0; i < problem->graph->tensors.count; i++) {
        if (!verdicts[i].unwritten) continue;
        again[i] = NEW(scratch, uint8_t, memory[i].bytes);
        TRY(fill(execution, &memory[i], again[i]));
    }
    TRY(binary_status(binary, binary->launch(args, NULL)));
    for (int i = 0; i < problem->graph->tensors.count; i++) {
        if (!again[i]) continue;
        RUNTIME_TRY(download, again[i], memory[i].data, memory[i].bytes);
        verdicts[i].unwritten = count_untouched(&problem->arrays[i], again[i], &problem->sizes,
                                                &verdicts[i].first_unwritten);
    }
    return EXIT_OK;
}

Exit find_unwritten(const Execution *execution, const Binary *binary,
                    const evt_contender *contender, Verdict *verdicts) {
    const Problem *problem = execution->problem;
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
    const Exit status =
        launch_over_zeros(execution, binary, contender->args[0], &scratch, verdicts);
    arena_free(&scratch);
    return status;
}
