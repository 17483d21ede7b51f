#include "eval/problem.h"

#include "eval/random.h"

/* Elements are drawn from a pool of encoded values, which is much quicker than encoding each. */
enum { MAX_POOL = 1 << 16, INTEGER_SPREAD = 4 };

/* A sum of K terms has variance 1 if each factor has deviation K^(-1/4). */
static double deviation_of(const Problem *problem, const Tensor *tensor) {
    EACH (node, problem->graph->nodes) {
        if (node->type != NODE_PRODUCT) continue;
        if (node->args[0]->tensor == tensor || node->args[1]->tensor == tensor)
            return pow((double)problem->sizes.along[node->dim->index], -0.25);
    }
    return 1;
}

static double random_value(Random *random, evt_dtype dtype, double deviation) {
    const double normal = random_normal(random);
    if (dtype_kind(dtype) == KIND_FLOAT) return deviation * normal;
    if (dtype == EVT_BOOL) return normal > 0;
    return INTEGER_SPREAD * (dtype == EVT_U8 ? fabs(normal) : normal);
}

static void randomize(Arena *arena, const Array *array, double deviation) {
    const evt_dtype dtype = array->tensor->dtype;
    const int width = dtype_bytes(dtype);
    const int count = array->bytes < MAX_POOL / 8 ? 8 * (int)array->bytes : MAX_POOL;
    Random random = {array->tensor->index};
    uint8_t *pool = arena_alloc(arena, count, width);
    for (int i = 0; i < count; i++)
        evt_dtype_encode(dtype, random_value(&random, dtype, deviation), pool + i * width);
    for (size_t row = 0; row < array->bytes; row += array->pitch_bytes)
        for (size_t at = row; at < row + array->row_bytes; at += width)
            memcpy(array->data + at, pool + random_below(&random, count) * width, width);
}

Problem problem_new(Arena *arena, const Graph *graph, const Point *sizes) {
    const Problem problem = {graph, *sizes, NEW(arena, Array, graph->tensors.count)};
    EACH (tensor, graph->tensors) {
        Array *array = &problem.arrays[tensor->index];
        *array = array_new(arena, tensor, sizes);
        if (tensor->use != EVT_OUTPUT) randomize(arena, array, deviation_of(&problem, tensor));
    }
    return problem;
}

double problem_multiply_adds(const Problem *problem) {
    double count = 0;
    EACH (node, problem->graph->nodes)
        if (node->type == NODE_PRODUCT)
            count += point_count(node->dims | dim_bit(node->dim), &problem->sizes);
    return count;
}
