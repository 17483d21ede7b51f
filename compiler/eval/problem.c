#include "eval/problem.h"

#include "eval/random.h"

/* Elements are drawn from a pool of encoded values, which is much quicker than encoding each. */
enum { MAX_POOL = 1 << 16, INTEGER_SPREAD = 4, SPECIAL_ONE_IN = 8 };

/* How to draw an input's values so that they put the kernel to the test. */
typedef struct {
    double deviation;
    int64_t classes;     /* of an integer that is compared with an index, or else 0 */
    const Node *special; /* a constant that it is compared with too, as an ignored label is */
} Distribution;

/* The other side, if `node` is a comparison that has a load of the tensor on one. */
static const Node *compared_with(const Node *node, const Tensor *tensor) {
    if (node->type != NODE_COMPUTE || op_info(node->op)->typing != TYPING_COMPARE) return NULL;
    for (int side = 0; side < 2; side++) {
        const Node *own = node->args[side];
        while (own->type == NODE_CAST) own = own->args[0];
        if (own->tensor == tensor) return node->args[1 - side];
    }
    return NULL;
}

static Distribution distribution_of(const Problem *problem, const Tensor *tensor) {
    const int64_t *sizes = problem->sizes.along;
    Distribution distribution = {.deviation = 1};
    EACH (node, problem->graph->nodes) {
        /* A sum of K terms has variance 1 if each factor has deviation K^(-1/4). */
        if (node->type == NODE_PRODUCT &&
            (node->args[0]->tensor == tensor || node->args[1]->tensor == tensor))
            return (Distribution){.deviation = pow((double)sizes[node->dim->index], -0.25)};
        const Node *other = compared_with(node, tensor);
        if (other && other->type == NODE_INDEX) distribution.classes = sizes[other->dim->index];
        if (other && other->type == NODE_CONSTANT) distribution.special = other;
    }
    return distribution;
}

static double random_label(Random *random, const Distribution *distribution) {
    if (distribution->special && random_below(random, SPECIAL_ONE_IN) == 0)
        return distribution->special->value;
    return (double)random_below(random, distribution->classes);
}

static double random_value(Random *random, evt_dtype dtype, const Distribution *distribution) {
    const double normal = random_normal(random);
    if (dtype_kind(dtype) == KIND_FLOAT) return distribution->deviation * normal;
    if (dtype == EVT_BOOL) return normal > 0;
    if (distribution->classes) return random_label(random, distribution);
    return INTEGER_SPREAD * (dtype == EVT_U8 ? fabs(normal) : normal);
}

static void randomize(Arena *arena, const Array *array, const Point *sizes,
                      Distribution distribution) {
    const evt_dtype dtype = array->tensor->dtype;
    const int width = dtype_bytes(dtype);
    const int count = array->bytes < MAX_POOL / 8 ? 8 * (int)array->bytes : MAX_POOL;
    Random random = {array->tensor->index};
    uint8_t *pool = arena_alloc(arena, count, width);
    for (int i = 0; i < count; i++)
        evt_dtype_encode(dtype, random_value(&random, dtype, &distribution), pool + i * width);
    const Grid rows = array_rows(array, sizes);
    for (Walk walk = walk_start(&rows); !walk.done; walk_next(&walk)) {
        uint8_t *row = array_element(array, &walk.at);
        for (size_t at = 0; at < array->row_bytes; at += width)
            memcpy(row + at, pool + random_below(&random, count) * width, width);
    }
}

Problem problem_new(Arena *arena, const Graph *graph, const Point *sizes) {
    const Problem problem = {graph, *sizes, NEW(arena, Array, graph->tensors.count)};
    EACH (tensor, graph->tensors) {
        Array *array = &problem.arrays[tensor->index];
        *array = array_new(arena, tensor, sizes);
        if (tensor->use != EVT_OUTPUT)
            randomize(arena, array, sizes, distribution_of(&problem, tensor));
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
