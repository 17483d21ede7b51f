/* Random values for one input, suited to what the kernel does with it. */

#include "eval/random.h"
#include "eval/reference.h"
#include "evt_sparse.h"

/* A large array is drawn from a pool of encoded values, which is much quicker than encoding each.
 */
enum { POOL = 1 << 16, INTEGER_SPREAD = 4, SPECIAL_ONE_IN = 8 };

/* About the size of one term of a product of random bytes. */
enum { BYTE_TERM = 8192 };

enum { MAX_SEARCH_DEPTH = 4 };

/* Operands make up for a small constant that scales their product, as in attention, by this much.
 */
enum { MOST_BOOST = 8 };

/* Were the mean 0, a long sum would cancel to less than its own rounding errors. These are the mean
 * of a product, and that of other inputs in deviations. */
static const double PRODUCT_MEAN = 1.0 / 16, INPUT_MEAN = 0.25;

/* What an integer does in an index. */
typedef struct {
    double places;     /* that it tells apart, or 0 if it is in none */
    bool is_scattered; /* it says where to store, so no two may be alike */
    bool is_ends;      /* of a segment's groups */
} IndexUse;

/* How to draw an input's values so that they put the kernel to the test. */
typedef struct {
    DrawStyle style;
    bool is_scalar;
    bool is_long;        /* it is an i64, and an output could show its high bits */
    double deviation;    /* beside the usual one */
    double terms;        /* of the longest sum that it is an operand of, or else 0 */
    double levels;       /* how many steps of its grid such an operand may lie from 0 */
    int64_t classes;     /* of an integer that is compared with an index, or else 0 */
    const Node *special; /* a constant that it is compared with too, as an ignored label is */
    IndexUse as_index;
} Distribution;

/* ---- What the kernel does with an input ---- */

static bool is_product_of(const Node *node, const Tensor *tensor) {
    return node->type == NODE_PRODUCT &&
           (node->args[0]->tensor == tensor || node->args[1]->tensor == tensor);
}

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
    if (!is_operation(node, OP_MUL)) return NULL;
    for (int side = 0; side < 2; side++) {
        const Node *scale = node->args[side], *scaled = node->args[!side];
        while (is_operation(scale, OP_MUL)) scale = scale->args[0];
        if (scale->tensor == tensor && scaled->type == NODE_WIDEN)
            return integer_product_in(scaled, MAX_SEARCH_DEPTH);
    }
    return NULL;
}

/* Of an expression of constants and sizes. Otherwise NaN. */
static double constant_value(const Problem *problem, const Node *node, int depth) {
    if (node->type == NODE_CONSTANT) return (double)node->value;
    if (node->type == NODE_SIZE) return (double)problem->sizes.along[node->dim->index];
    if (depth == 0 || (node->type != NODE_WIDEN && node->type != NODE_COMPUTE)) return NAN;
    double args[MAX_ARITY] = {0};
    for (int i = 0; i < node->arity; i++)
        if (isnan(args[i] = constant_value(problem, node->args[i], depth - 1))) return NAN;
    return node->type == NODE_WIDEN ? args[0] : op_on_floats(node->op, args[0], args[1], args[2]);
}

/* What `node` multiplies a product of the tensor by, if that is a constant. Otherwise NaN. */
static double constant_factor(const Problem *problem, const Node *node, const Tensor *tensor) {
    const bool divides = is_operation(node, OP_DIV);
    for (int side = 0; side < 2 - divides && (divides || is_operation(node, OP_MUL)); side++) {
        if (!is_product_of(node->args[side], tensor)) continue;
        const double value = fabs(constant_value(problem, node->args[!side], MAX_SEARCH_DEPTH));
        return divides ? 1 / value : value;
    }
    return NAN;
}

static void pass_on_use(IndexUse *to, IndexUse use) {
    *to = (IndexUse){fmax(to->places, use.places), to->is_scattered || use.is_scattered,
                     to->is_ends || use.is_ends};
}

/* In slot // 16 an index has 16 times the range, and in page * 16 a sixteenth. */
static IndexUse use_of_operand(const Problem *problem, const Node *node, int i, IndexUse use) {
    const Dim *dim = node->type == NODE_GATHER && i ? node->dim : NULL;
    for (int place = 0; node->tensor && place < node->tensor->rank; place++)
        if (index_for(node, node->tensor->dims[place]) == node->args[i])
            dim = node->tensor->dims[place];
    if (dim)
        return (IndexUse){(double)problem->sizes.along[dim->index],
                          node->type == NODE_STORE || use.is_scattered};
    if (is_segment(node))
        return (IndexUse){point_count(node->dims, &problem->sizes) + 1, .is_ends = true};
    const double other =
        node->arity == 2 ? fabs(constant_value(problem, node->args[!i], MAX_SEARCH_DEPTH)) : NAN;
    if (is_operation(node, OP_FLOOR_DIV) && other > 0) use.places *= other;
    if (is_operation(node, OP_MUL) && other > 0) use.places = ceil(use.places / other);
    return node->type == NODE_REDUCE || !is_integer(node->args[i]->kind) ? (IndexUse){0} : use;
}

static IndexUse use_as_index(const Problem *problem, const Tensor *tensor) {
    const Graph *graph = problem->graph;
    Arena scratch = {0};
    IndexUse *uses = NEW(&scratch, IndexUse, graph->nodes.count), found = {0};
    for (int id = graph->nodes.count - 1; id >= 0; id--) {
        const Node *node = graph->nodes.items[id];
        if (node->tensor == tensor) pass_on_use(&found, uses[id]);
        for (int i = 0; i < node->arity; i++)
            pass_on_use(&uses[node->args[i]->id], use_of_operand(problem, node, i, uses[id]));
    }
    arena_free(&scratch);
    return found;
}

static Distribution distribution_of(const Problem *problem, const Tensor *tensor, DrawStyle style) {
    const int64_t *sizes = problem->sizes.along;
    const evt_dtype_info *type = evt_dtype_describe(tensor->dtype);
    Distribution d = {style, tensor->rank == 0, .deviation = 1, .levels = 2 << type->mantissa_bits};
    EACH (node, problem->graph->nodes) {
        if (is_product_of(node, tensor)) {
            d.terms = fmax(d.terms, fmax((double)sizes[node->dim->index], 1));
            d.levels = fmin(d.levels, fmax(floor(sqrt(largest_exact_term(problem, node))), 1));
        }
        /* A computed operand is of order 1, so its partner alone must make up for the terms. */
        if (is_product_of(node, tensor) && (reads_cut(node->args[0]) || reads_cut(node->args[1])))
            d.deviation = pow(d.terms, -0.25);
        const double factor = constant_factor(problem, node, tensor);
        if (factor < 1) d.deviation = fmin(1 / sqrt(factor), MOST_BOOST);
        const Node *product = dequantised_by(node, tensor);
        if (product && type->exponent_bits == 8) /* f32's range */
            d.deviation = 1 / (BYTE_TERM * sqrt(1.0 + sizes[product->dim->index]));
        d.is_long |=
            tensor->dtype == EVT_I64 && node->type == NODE_STORE && node->tensor->dtype == EVT_I64;
        d.is_long |= tensor->dtype == EVT_I64 && node->type == NODE_UNIFORM &&
                     node->args[0]->tensor == tensor;
        const Node *other = compared_with(node, tensor);
        if (other && other->type == NODE_INDEX) d.classes = sizes[other->dim->index];
        if (other && other->type == NODE_CONSTANT) d.special = other;
    }
    if (is_integer(dtype_kind(tensor->dtype))) d.as_index = use_as_index(problem, tensor);
    return d;
}

/* ---- One value ---- */

static double random_between(Random *random, double low, double high) {
    return low + (high - low) * random_fraction(random);
}

/* Uniform, on a grid so coarse that the product is exact. A sum of K terms is of order 1 if each
 * factor has the deviation K^(-1/4), or, where they have one sign, the mean K^(-1/2). */
static double random_float_operand(Random *random, evt_dtype dtype, const Distribution *d) {
    const DrawStyle *style = &d->style;
    if (style->realistic) return random_normal(random) * pow(d->terms, -0.25);
    const double usual = style->sign ? 2 / sqrt(d->terms) : sqrt(3 / sqrt(d->terms));
    const double reach =
        ldexp(usual * d->deviation, style->exponent + (style->harsh && !style->sign));
    const double levels = style->harsh ? fmin(d->levels, 2) : d->levels;
    const double step = fmax(exp2(ceil(log2(reach / levels))), least_normal(dtype));
    const double most = fmin(fmax(reach / step, 1), levels);
    if (style->sign) return style->sign * step * ceil(random_between(random, 0, floor(most)));
    const double mean = sqrt(PRODUCT_MEAN / d->terms) / usual * most;
    const double steps = rint(random_between(random, fmin(2 * mean, most) - most, most));
    return step * fmin(steps, levels);
}

static double random_integer_operand(Random *random, evt_dtype dtype, const DrawStyle *style) {
    const evt_dtype_info *type = evt_dtype_describe(dtype);
    const double share = fmin(ldexp(1, style->exponent), 1);
    const double low = style->sign > 0 ? 1 : floor(type->least * share);
    const double high = style->sign < 0 && low < 0 ? -1 : ceil(type->most * share);
    return low + (double)random_below(random, (int64_t)(high - low) + 1);
}

/* Of order 1. A scalar near 0 would hide all that it scales, and most are rates or scales. */
static double random_real(Random *random, const Distribution *d) {
    const DrawStyle *style = &d->style;
    if (style->sign) return style->sign * random_between(random, 0.25, 0.75);
    if (d->is_scalar) return random_between(random, 0.25, 0.75);
    return ldexp(random_normal(random), style->harsh) + INPUT_MEAN;
}

static double random_label(Random *random, const Distribution *d) {
    if (d->special && !d->is_scalar && random_below(random, SPECIAL_ONE_IN) == 0)
        return (double)d->special->value;
    return (double)random_below(random, d->classes);
}

static double random_value(Random *random, evt_dtype dtype, const Distribution *d) {
    const DrawStyle *style = &d->style;
    const bool is_float = dtype_kind(dtype) == KIND_FLOAT;
    if (d->terms)
        return is_float ? random_float_operand(random, dtype, d)
                        : random_integer_operand(random, dtype, style);
    if (d->classes && !is_float && !style->sign && !style->exponent) return random_label(random, d);
    const double real = ldexp(random_real(random, d), style->exponent);
    if (dtype == EVT_BOOL) return real > INPUT_MEAN;
    if (dtype_is_nibble(dtype))
        return (is_float ? 2 : INTEGER_SPREAD) * (dtype == EVT_U4 ? real + 1 : real);
    if (dtype == EVT_E8M0) return fmax(fabs(d->deviation * real), 0x1p-4 * d->deviation) / 2;
    if (is_float) return copysign(fmax(fabs(d->deviation * real), least_normal(dtype)), real);
    const double whole = INTEGER_SPREAD * (dtype == EVT_U8 ? fabs(real) : real);
    if (d->is_long && random_below(random, SPECIAL_ONE_IN) == 0) return ldexp(whole, 40);
    return style->sign ? copysign(ceil(fabs(whole)), whole) : whole;
}

/* A tf32 operand keeps bits for the kernel to round away, upwards or downwards. */
static void draw(Random *random, evt_dtype dtype, const Distribution *d, uint8_t *element) {
    const double most = evt_dtype_describe(dtype)->most;
    const double value = fmax(fmin(random_value(random, dtype, d), most), -most);
    if (dtype == EVT_TF32 && d->terms)
        evt_dtype_encode(EVT_F32, value * (1 + 0x1p-13 * random_between(random, -1, 1)), element);
    else
        evt_dtype_encode(dtype, value, element);
}

/* ---- An array ---- */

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

/* Mostly in range. Ends rise, and leave some groups empty and some rows over. Places to store at
 * are dealt from one shuffled pack, whose surplus is out of range. */
static void draw_indices(Random *random, const Array *array, const Point *sizes, IndexUse use) {
    enum { STRAY_ONE_IN = 32 };
    const DimSet dims = tensor_dims(array->tensor);
    const int64_t count = (int64_t)point_count(dims, sizes),
                  places =
                      (int64_t)fmin(use.places, evt_dtype_describe(array->tensor->dtype)->most);
    const int64_t cards =
        use.is_scattered ? evt_larger(count, evt_smaller(places, STRAY_ONE_IN * count)) : 0;
    Arena scratch = {0};
    int64_t *pack = NEW(&scratch, int64_t, cards), dealt = 0, end = 0;
    for (int64_t i = 0; i < cards; i++) pack[i] = i * evt_larger(places / cards, 1);
    for (Walk walk = walk_start(dims, sizes); !walk.done; walk_next(&walk), dealt++) {
        int64_t value = random_below(random, places);
        if (use.is_ends) {
            end += random_below(random, SPECIAL_ONE_IN)
                       ? random_below(random, 2 * places / count + 2)
                       : 0;
            value = evt_smaller(end, places - 1);
        } else if (use.is_scattered) {
            int64_t *card = &pack[dealt + random_below(random, cards - dealt)];
            value = *card;
            *card = pack[dealt];
        } else if (count > 1 && random_below(random, STRAY_ONE_IN) == 0) {
            value = value % 2 ? -1 : places;
        }
        array_set(array, &walk.at, value);
    }
    arena_free(&scratch);
}

void draw_input(const Problem *problem, const Array *array, DrawStyle style) {
    const Tensor *tensor = problem->graph->tensors.items[array->tensor->index]; /* not a copy */
    const Distribution distribution = distribution_of(problem, tensor, style);
    const int width = dtype_bytes(tensor->dtype);
    const bool pooled = array->bytes / width > POOL;
    Random random = {tensor->index + (uint64_t)style.seed * MAX_TENSORS};
    if (distribution.as_index.places > 0 && !distribution.terms) {
        draw_indices(&random, array, &problem->sizes, distribution.as_index);
        return;
    }
    Arena scratch = {0};
    uint8_t *pool = arena_alloc(&scratch, pooled ? POOL : 0, width);
    for (int i = 0; pooled && i < POOL; i++)
        draw(&random, tensor->dtype, &distribution, pool + i * width);
    for (Walk walk = walk_start(array_rows(array), &problem->sizes); !walk.done; walk_next(&walk)) {
        uint8_t *row = array_element(array, &walk.at);
        for (size_t at = 0; at < array->row_bytes; at += width) {
            if (pooled)
                memcpy(row + at, pool + random_below(&random, POOL) * width, width);
            else
                draw(&random, tensor->dtype, &distribution, row + at);
        }
        if (tensor->sparse) thin_out(&random, row, array->row_bytes);
    }
    arena_free(&scratch);
}
