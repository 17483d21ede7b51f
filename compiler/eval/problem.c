#include "eval/problem.h"

#include "eval/random.h"
#include "evt_sparse.h"

/* Elements are drawn from a pool of encoded values, which is much quicker than encoding each. */
enum { MAX_POOL = 1 << 16, INTEGER_SPREAD = 4, SPECIAL_ONE_IN = 8 };

/* About the size of one term of a product of random bytes. */
enum { BYTE_TERM = 8192 };

enum { MAX_SEARCH_DEPTH = 4 };

/* How to draw an input's values so that they put the kernel to the test. */
typedef struct {
    double deviation;
    bool is_operand;
    int64_t classes;     /* of an integer that is compared with an index, or else 0 */
    const Node *special; /* a constant that it is compared with too, as an ignored label is */
} Distribution;

/* The other side, if `node` is a comparison that has a load of the tensor on one. */
static const Node *compared_with(const Node *node, const Tensor *tensor) {
    if (node->type != NODE_COMPUTE || op_info(node->op)->typing != TYPING_COMPARE) return NULL;
    for (int side = 0; side < 2; side++) {
        const Node *own = node->args[side];
        while (own->type == NODE_CAST || own->type == NODE_WIDEN) own = own->args[0];
        const Node *other = node->args[1 - side];
        if (own->tensor == tensor) return other->type == NODE_WIDEN ? other->args[0] : other;
    }
    return NULL;
}

/* Looks through zero points and the like. */
static const Node *integer_product_in(const Node *node, int depth) {
    if (node->type == NODE_PRODUCT) return is_integer(node->kind) ? node : NULL;
    const Node *product = NULL;
    for (int i = 0; i < node->arity && depth > 0 && !product; i++)
        if (is_integer(node->args[i]->kind)) product = integer_product_in(node->args[i], depth - 1);
    return product;
}

/* The integer product that `node` multiplies by the tensor, first among its scales, or NULL. */
static const Node *dequantised_by(const Node *node, const Tensor *tensor) {
    if (node->type != NODE_COMPUTE || node->op != OP_MUL) return NULL;
    for (int side = 0; side < 2; side++) {
        const Node *scale = node->args[side], *scaled = node->args[!side];
        while (scale->type == NODE_COMPUTE && scale->op == OP_MUL) scale = scale->args[0];
        if (scale->tensor == tensor && scaled->type == NODE_WIDEN)
            return integer_product_in(scaled, MAX_SEARCH_DEPTH);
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
            return (Distribution){pow((double)sizes[node->dim->index], -0.25), .is_operand = true};
        const Node *product = dequantised_by(node, tensor);
        if (product && evt_dtype_describe(tensor->dtype)->exponent_bits == 8) /* f32's range */
            distribution.deviation = 1 / (BYTE_TERM * sqrt(1.0 + sizes[product->dim->index]));
        const Node *other = compared_with(node, tensor);
        if (other && other->type == NODE_INDEX) distribution.classes = sizes[other->dim->index];
        if (other && other->type == NODE_CONSTANT) distribution.special = other;
    }
    return distribution;
}

static double random_label(Random *random, const Distribution *distribution) {
    if (distribution->special && random_below(random, SPECIAL_ONE_IN) == 0)
        return (double)distribution->special->value;
    return (double)random_below(random, distribution->classes);
}

static double random_value(Random *random, evt_dtype dtype, const Distribution *distribution) {
    const double normal = random_normal(random);
    if (dtype_kind(dtype) == KIND_FLOAT) return distribution->deviation * normal;
    if (dtype == EVT_BOOL) return normal > 0;
    if (distribution->is_operand)
        return evt_dtype_describe(dtype)->least + (double)random_below(random, UINT8_MAX + 1);
    if (distribution->classes) return random_label(random, distribution);
    return INTEGER_SPREAD * (dtype == EVT_U8 ? fabs(normal) : normal);
}

/* A tf32 operand keeps bits for the kernel to round away. The last is set, so none is a tie. */
static void draw(Random *random, evt_dtype dtype, const Distribution *distribution,
                 uint8_t *element) {
    const bool unrounded = dtype == EVT_TF32 && distribution->is_operand;
    evt_dtype_encode(unrounded ? EVT_F32 : dtype, random_value(random, dtype, distribution),
                     element);
    element[0] |= unrounded;
}

/* Each group keeps two places of its own, or now and then fewer. */
static void thin_out(Random *random, uint8_t *row, size_t length) {
    static const uint8_t kept[] = {3, 5, 6, 9, 10, 12, 3, 5, 6, 9, 10, 12,
                                   3, 5, 6, 9, 10, 12, 0, 1, 2, 4, 8};
    for (size_t group = 0; group + EVT_SPARSE_GROUP <= length; group += EVT_SPARSE_GROUP) {
        const int places = kept[random_below(random, COUNT(kept))];
        for (int i = 0; i < EVT_SPARSE_GROUP; i++)
            if (!(places >> i & 1)) row[group + i] = 0;
    }
}

static void randomize(Arena *arena, const Array *array, const Point *sizes,
                      Distribution distribution) {
    const evt_dtype dtype = array->tensor->dtype;
    const int width = dtype_bytes(dtype);
    const int count = array->bytes < MAX_POOL / 8 ? 8 * (int)array->bytes : MAX_POOL;
    Random random = {array->tensor->index};
    uint8_t *pool = arena_alloc(arena, count, width);
    for (int i = 0; i < count; i++) draw(&random, dtype, &distribution, pool + i * width);
    const Grid rows = array_rows(array, sizes);
    for (Walk walk = walk_start(&rows); !walk.done; walk_next(&walk)) {
        uint8_t *row = array_element(array, &walk.at);
        for (size_t at = 0; at < array->row_bytes; at += width)
            memcpy(row + at, pool + random_below(&random, count) * width, width);
        if (array->tensor->sparse) thin_out(&random, row, array->row_bytes);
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

static bool is_counted_elsewhere(const Graph *graph, const Node *product) {
    EACH (other, graph->nodes)
        if (other->type == NODE_PRODUCT && is_pick_of(product, other)) return true;
    return false;
}

double problem_multiply_adds(const Problem *problem) {
    double count = 0;
    EACH (node, problem->graph->nodes)
        if (node->type == NODE_PRODUCT && !is_counted_elsewhere(problem->graph, node))
            count += point_count(node->dims | dim_bit(node->dim), &problem->sizes);
    return count;
}
