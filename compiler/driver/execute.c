#include "driver/execute.h"

#include "driver/compress.h"
#include "driver/crash.h"

#define RUNTIME_TRY(function, ...) \
    TRY(module_status(run->module, run->module->function(__VA_ARGS__)))

enum { GUARD_BYTES = 4096, ALLOCATION_ALIGN = 256 };

/* Device memory that holds some bytes between two stretches of poison. */
typedef struct {
    const char *name;
    void *allocation;
    uint8_t *data;
    size_t bytes;
} Guarded;

typedef struct {
    Arena *arena;
    const Module *module;
    const Interface *kernel;
    const Problem *problem;
    Guarded tensors[MAX_TENSORS], metadata[MAX_TENSORS], workspace;
    const Array *placed[MAX_TENSORS]; /* the problem's own, or its compressed form */
    uint8_t *args;
} Execution;

/* ---- Device memory ---- */

static uint8_t *new_poison(Arena *arena, size_t bytes) {
    return memset(NEW(arena, uint8_t, bytes), POISON, bytes);
}

/* The address lies `skew` bytes past a multiple of `align`. */
static Exit place(Execution *run, Guarded *memory, const uint8_t *contents, size_t align,
                  size_t skew) {
    RUNTIME_TRY(alloc, &memory->allocation, memory->bytes + 2 * GUARD_BYTES + align + skew);
    uint8_t *first = (uint8_t *)memory->allocation + GUARD_BYTES;
    memory->data = first + -(uintptr_t)first % align + skew;
    const uint8_t *guard = new_poison(run->arena, GUARD_BYTES);
    RUNTIME_TRY(upload, memory->data - GUARD_BYTES, guard, GUARD_BYTES);
    RUNTIME_TRY(upload, memory->data, contents, memory->bytes);
    RUNTIME_TRY(upload, memory->data + memory->bytes, guard, GUARD_BYTES);
    return EXIT_OK;
}

static Exit check_guards(const Execution *run, const Guarded *memory) {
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

static void set_tensor_field(const Execution *run, const Field *field) {
    const Tensor *tensor = field->tensor;
    const Array *array = run->placed[tensor->index];
    uint8_t *slot = run->args + field->offset;
    if (field->role == FIELD_SCALAR)
        evt_dtype_encode(by_value_dtype(tensor->dtype),
                         evt_dtype_decode(tensor->dtype, array->data), slot);
    else
        *(const void **)slot = field->role == FIELD_DATA
                                   ? (const void *)run->tensors[tensor->index].data
                                   : array->strides;
}

static void set_fields(const Execution *run) {
    EACH (field, run->kernel->fields) {
        void *slot = run->args + field->offset;
        switch (field->role) {
        case FIELD_SIZE: *(int64_t *)slot = run->problem->sizes.along[field->dim->index]; break;
        case FIELD_SCALAR:
        case FIELD_DATA:
        case FIELD_STRIDES: set_tensor_field(run, field); break;
        case FIELD_METADATA: *(void **)slot = run->metadata[field->tensor->index].data; break;
        case FIELD_WORKSPACE: *(void **)slot = run->workspace.data; break;
        case FIELD_WORKSPACE_SIZE: *(size_t *)slot = run->workspace.bytes; break;
        }
    }
}

/* ---- The run ---- */

/* Below 16 bytes, the address gets no more alignment than the kernel was promised. */
static size_t skew_of(const Tensor *tensor) {
    const size_t bytes = dtype_bytes(tensor->dtype), align = tensor->align * bytes;
    if (tensor->example) return tensor->example->offset % ALLOCATION_ALIGN * bytes;
    return align < BULK_ALIGN_BYTES ? align : 0;
}

/* Also replaces the dense array by its compressed data. */
static Exit place_metadata(Execution *run, const Tensor *tensor) {
    Compressed *compressed = NEW(run->arena, Compressed, 1);
    TRY(compress(run->arena, run->placed[tensor->index], &run->problem->sizes, compressed));
    run->placed[tensor->index] = &compressed->data;
    Guarded *memory = &run->metadata[tensor->index];
    *memory = (Guarded){.name = tensor->name, .bytes = compressed->meta_bytes};
    return place(run, memory, compressed->meta, BULK_ALIGN_BYTES, 0);
}

static Exit place_tensor(Execution *run, const Tensor *tensor) {
    run->placed[tensor->index] = &run->problem->arrays[tensor->index];
    if (tensor->by_value) return EXIT_OK;
    if (tensor->sparse) TRY(place_metadata(run, tensor));
    const Array *array = run->placed[tensor->index];
    Guarded *memory = &run->tensors[tensor->index];
    *memory = (Guarded){.name = tensor->name, .bytes = array->bytes};
    return place(run, memory, array->data, (size_t)tensor->align * dtype_bytes(tensor->dtype),
                 skew_of(tensor));
}

static Exit prepare(Execution *run) {
    EACH (tensor, run->problem->graph->tensors) TRY(place_tensor(run, tensor));
    set_fields(run);
    const size_t bytes = run->module->workspace_size(run->args);
    run->workspace = (Guarded){.name = "its workspace", .bytes = bytes};
    TRY(place(run, &run->workspace, new_poison(run->arena, bytes), BULK_ALIGN_BYTES, 0));
    set_fields(run);
    return EXIT_OK;
}

static Exit collect(const Execution *run) {
    EACH (tensor, run->problem->graph->tensors) {
        if (tensor->use != EVT_OUTPUT) continue;
        const Array *array = &run->problem->arrays[tensor->index];
        const Guarded *memory = &run->tensors[tensor->index];
        RUNTIME_TRY(download, array->data, memory->data, array->bytes);
        TRY(check_guards(run, memory));
        if (!array_padding_is_poison(array, &run->problem->sizes))
            return FAIL("the kernel wrote to the padding between the rows of %s", tensor->name);
    }
    return check_guards(run, &run->workspace);
}

static Exit launch(Execution *run, double *seconds) {
    TRY(prepare(run));
    RUNTIME_TRY(launch, run->args, NULL);
    TRY(collect(run));
    if (seconds) RUNTIME_TRY(time, run->module->launch, run->args, seconds);
    return EXIT_OK;
}

Exit execute(Arena *arena, const Module *module, const Interface *kernel, const Problem *problem,
             double *seconds) {
    Execution run = {arena, module, kernel, problem, .args = NEW(arena, uint8_t, kernel->bytes)};
    catch_crashes(module->cuda->name);
    const Exit status = launch(&run, seconds);
    for (int i = 0; i < problem->graph->tensors.count; i++) {
        module->free(run.tensors[i].allocation);
        module->free(run.metadata[i].allocation);
    }
    module->free(run.workspace.allocation);
    stop_catching_crashes();
    return status;
}
