/* Follows the shapes that values would have in NumPy, where position decides which elements meet.
 * Dropping a new axis or a transpose is exact only if the same elements meet by name. */
#include "check/idioms/idioms.h"

enum { MAX_VIEWS = 32 };

typedef struct {
    Shape shape;
    bool is_turned; /* somewhere, with three axes or more; a product does not record how */
} NodeShape;

struct Shapes {
    VEC(NodeShape) by_node;
    struct {
        Shape shape;
        Diag *diag;
    } views[MAX_VIEWS];
    int view_count;
};

static const Shape unknown = {UNKNOWN_RANK};

void add_axis(Shape *shape, const Dim *dim) {
    if (shape->rank == MAX_AXES) shape->rank = UNKNOWN_RANK;
    if (shape->rank != UNKNOWN_RANK) shape->axes[shape->rank++] = dim;
}

static bool has_new_axis(Shape shape) {
    for (int i = 0; i < shape.rank; i++)
        if (!shape.axes[i]) return true;
    return false;
}

static Shape restricted(Shape shape, DimSet dims, bool keeps_new_axes) {
    Shape kept = {min_int(shape.rank, 0), .views = shape.views};
    for (int i = 0; i < shape.rank; i++)
        if (shape.axes[i] ? dims & dim_bit(shape.axes[i]) : keeps_new_axes)
            add_axis(&kept, shape.axes[i]);
    return kept;
}

static bool same_axes(Shape a, Shape b) {
    for (int i = 0; i < a.rank && a.rank == b.rank; i++)
        if (a.axes[i] != b.axes[i]) return false;
    return a.rank == b.rank && a.rank != UNKNOWN_RANK;
}

static Shape declared_shape(const Tensor *tensor) {
    Shape shape = {0};
    for (int i = 0; i < tensor->rank; i++) add_axis(&shape, tensor->dims[i]);
    return shape;
}

/* ---- Taking a fix back ---- */

static void withdraw(Checker *c, uint32_t views, bool pairs_a_name) {
    for (int i = 0; i < c->shapes->view_count; i++) {
        Diag *diag = c->shapes->views[i].diag;
        if (!(views >> i & 1) || !diag->fix) continue;
        if (!pairs_a_name) diag_guess(diag, diag->fix);
        diag->fix = NULL;
        diag_note(diag, NOWHERE, "%s",
                  pairs_a_name ? "by position a dimension would lie along two axes, but by name "
                                 "each element meets itself: declare the tensor again under "
                                 "another name, as in a: f32[M] and b: f32[N]"
                               : "elements meet by name, and may not be those that would meet by "
                                 "position");
    }
}

/* ---- Where values meet ---- */

static Shape meet_by_position(Checker *c, Shape a, DimSet a_dims, Shape b, DimSet b_dims) {
    Shape met = {.views = a.views | b.views};
    bool agrees = a.rank != UNKNOWN_RANK && b.rank != UNKNOWN_RANK;
    int named = 0;
    for (int depth = max_int(a.rank, b.rank); agrees && depth > 0; depth--) {
        const Dim *in_a = depth <= a.rank ? a.axes[a.rank - depth] : NULL;
        const Dim *in_b = depth <= b.rank ? b.axes[b.rank - depth] : NULL;
        agrees = !in_a || !in_b || in_a == in_b;
        add_axis(&met, in_a ? in_a : in_b);
        named += in_a || in_b;
    }
    /* This is a[:, None] * b[None, :] once one of its fixes has been taken. */
    if (!agrees && !(a_dims & b_dims) && (!a.views || !b.views) && has_new_axis(a.views ? a : b))
        return unknown;
    if (!agrees || named != dim_count(a_dims | b_dims)) {
        withdraw(c, met.views, agrees);
        return unknown;
    }
    if ((!a.views && same_axes(a, met)) || (!b.views && same_axes(b, met))) met.views = 0;
    return met;
}

/* The order of the one that has all the dimensions, unless the other contradicts it. */
static Shape meet_by_name(Shape whole, Shape part, DimSet part_dims) {
    if (part.rank == UNKNOWN_RANK) return whole;
    if (same_axes(restricted(whole, part_dims, false), part)) return whole;
    return (Shape){UNKNOWN_RANK, .views = whole.views};
}

static Shape meet(Checker *c, Shape a, DimSet a_dims, Shape b, DimSet b_dims) {
    const DimSet dims = a_dims | b_dims;
    if (!a_dims || !b_dims) return a_dims ? a : b;
    if (!b.views && b_dims != dims && a_dims == dims) return meet_by_name(a, b, b_dims);
    if (!a.views && a_dims != dims && b_dims == dims) return meet_by_name(b, a, a_dims);
    if (a.views || b.views) return meet_by_position(c, a, a_dims, b, b_dims);
    if (a_dims != b_dims) return unknown;
    return a.rank == UNKNOWN_RANK ? b : meet_by_name(a, b, b_dims);
}

/* ---- Each node's shape ---- */

static NodeShape *entry(const Checker *c, const Node *node) {
    return &c->shapes->by_node.items[node->id];
}

static bool is_view(const Node *node) {
    return node->type == NODE_WIDEN && node->value != 0;
}

static Shape product_shape(const Checker *c, const Node *product) {
    const NodeShape *left = entry(c, product->args[0]), *right = entry(c, product->args[1]);
    const Shape columns = restricted(right->shape, own_dims(product, 1), false);
    const int rank = right->shape.rank;
    /* Their matmul would put such a right operand's other axes first. */
    const bool may_be_batch =
        columns.rank > 1 && (right->is_turned || right->shape.axes[rank - 1] != product->dim);
    if (left->is_turned || may_be_batch || rank == UNKNOWN_RANK) return unknown;
    Shape shape = restricted(left->shape, product->dims, false);
    for (int i = 0; i < columns.rank; i++) add_axis(&shape, columns.axes[i]);
    return shape;
}

/* Beyond two axes, `.T` may stand for any transpose. */
static Shape turned_shape(const Checker *c, const Node *value) {
    const Shape shape = entry(c, value)->shape;
    if (shape.rank == 2) return (Shape){2, {shape.axes[1], shape.axes[0]}, shape.views};
    while (is_view(value)) value = value->args[0];
    entry(c, value)->is_turned = true;
    return (Shape){UNKNOWN_RANK, .views = shape.views};
}

/* If an output is declared in another order than its value has, either may be in the user's mind.
 */
static void check_store(Checker *c, const Node *store) {
    Shape *value = &entry(c, store->args[0])->shape;
    if (same_axes(restricted(*value, store->dims, false), declared_shape(store->tensor))) return;
    withdraw(c, value->views, false);
    *value = unknown;
}

static Shape derive_shape(Checker *c, const Node *node) {
    if (node->picks.indexed || node->type == NODE_GATHER || node->split || is_grouped_product(node))
        return unknown;
    if (node->type == NODE_STORE) check_store(c, node);
    if (node->tensor) return restricted(declared_shape(node->tensor), node->dims, false);
    if (node->type == NODE_INDEX) return (Shape){1, {node->dim}};
    if (node->type == NODE_UNIFORM && dim_count(node->dims) > 1) return unknown;
    if (node->type == NODE_PRODUCT) return product_shape(c, node);
    if (is_operation(node, OP_TRANSPOSE)) return turned_shape(c, node->args[0]);
    if (is_view(node))
        return restricted(c->shapes->views[(int)node->value - 1].shape, node->dims, true);
    Shape shape = {0};
    DimSet dims = 0;
    for (int i = 0; i < node->arity; i++) {
        shape = meet(c, shape, dims, entry(c, node->args[i])->shape, node->args[i]->dims);
        dims |= node->args[i]->dims;
    }
    if (node->type != NODE_REDUCE) return shape;
    shape.views = 0;
    return restricted(shape, node->dims, false);
}

static void catch_up(Checker *c) {
    if (!c->shapes) c->shapes = NEW(c->scratch, struct Shapes, 1);
    for (int id = c->shapes->by_node.count; id < c->graph->nodes.count; id++) {
        const Node *node = c->graph->nodes.items[id];
        Shape shape = derive_shape(c, node);
        if (shape.rank == UNKNOWN_RANK && !shape.views && dim_count(node->dims) == 1)
            shape = (Shape){1, {first_dim(c->graph, node->dims)}};
        PUSH(c->scratch, c->shapes->by_node, (NodeShape){shape});
    }
}

Shape shape_of(Checker *c, const Node *value) {
    catch_up(c);
    return value ? entry(c, value)->shape : unknown;
}

/* ---- Views ---- */

/* Its node changes nothing, and is never compiled. */
const Node *make_view(Checker *c, Diag *diag, const Node *value, Shape shape) {
    catch_up(c);
    const int index = c->shapes->view_count;
    if (!value || !value->dims || index == MAX_VIEWS) return value;
    shape.views |= 1U << index;
    c->shapes->views[index].shape = shape;
    c->shapes->views[c->shapes->view_count++].diag = diag;
    return make_node(
        c, diag->span,
        (Node){NODE_WIDEN, .value = index + 1, .kind = value->kind, .arity = 1, .args = {value}});
}

/* A product goes by name alone, but its result would keep a new axis. */
const Node *without_view(Checker *c, const Node *operand) {
    if (!operand || !is_view(operand)) return operand;
    return has_new_axis(shape_of(c, operand)) ? NULL : without_view(c, operand->args[0]);
}

/* Without its new axes, the value's positions would be others. */
void rely_on_positions(Checker *c, const Node *value) {
    if (c->shapes && has_new_axis(shape_of(c, value))) withdraw(c, shape_of(c, value).views, false);
}

/* A new axis that seems unused may have met something that has no value. */
void settle_views(Checker *c) {
    if (!c->shapes) return;
    catch_up(c);
    bool is_complete = true;
    EACH (binding, c->kernel->bindings) is_complete &= binding->value != NULL;
    const int *users = count_users(c->graph->arena, c->graph);
    EACH (node, c->graph->nodes)
        if (!is_complete && !users[node->id]) rely_on_positions(c, node);
}
