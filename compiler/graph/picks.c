/* Picks move down to the loads. So gate weights that are packed, interleaved or separate all come
 * out the same: as products of views. */
#include "graph/graph.h"

/* ---- The coordinates of a load or a store ---- */

DimSet plain_dims(const Node *access) {
    return tensor_dims(access->tensor) & ~access->picks.dims & ~access->picks.indexed;
}

static int first_index(const Node *access) {
    return access->arity - dim_count(access->picks.indexed);
}

DimSet index_dims(const Node *access) {
    DimSet dims = 0;
    for (int i = first_index(access); i < access->arity; i++) dims |= access->args[i]->dims;
    return dims;
}

/* Where among the arguments the index along `dim` is, or would be. */
static int place_of_index(const Node *access, const Dim *dim) {
    int at = first_index(access);
    for (const Dim *const *before = access->tensor->dims; *before != dim; before++)
        at += (access->picks.indexed & dim_bit(*before)) != 0;
    return at;
}

const Node *index_for(const Node *access, const Dim *dim) {
    return access->picks.indexed & dim_bit(dim) ? access->args[place_of_index(access, dim)] : NULL;
}

Node with_index(Node access, const Dim *dim, const Node *index) {
    const int at = place_of_index(&access, dim);
    if (!index_for(&access, dim))
        for (int i = access.arity++; i > at; i--) access.args[i] = access.args[i - 1];
    access.args[at] = index;
    access.picks.indexed |= dim_bit(dim);
    return access;
}

const Dim *contiguous_along(const Node *access) {
    const Dim *dim = contiguous_dim(access->tensor);
    return dim && (plain_dims(access) & ~index_dims(access) & dim_bit(dim)) ? dim : NULL;
}

bool lacks_a_zero(const Node *access) {
    return access->type == NODE_LOAD && access->picks.indexed && access->tensor->dtype == EVT_E8M0;
}

const Dim *paired_dim(const Node *root) {
    return root->type == NODE_STORE && dtype_is_nibble(root->tensor->dtype)
               ? contiguous_dim(root->tensor)
               : NULL;
}

static bool is_steady_index(const Node *index, const Dim *dim, int length) {
    if (!(index->dims & dim_bit(dim))) return true;
    const bool divides = is_operation(index, OP_FLOOR_DIV),
               shifts = is_operation(index, OP_SHIFT_RIGHT);
    if (!(divides || shifts) || index->args[0]->type != NODE_INDEX ||
        index->args[1]->type != NODE_CONSTANT)
        return false;
    const int64_t by = (int64_t)index->args[1]->value;
    return by > 0 && (divides ? by : INT64_C(1) << (by < 32 ? by : 32)) % length == 0;
}

bool is_steady(const Node *access, const Dim *dim, int length) {
    if (!access->picks.indexed) return !(access->dims & dim_bit(dim));
    for (int i = first_index(access); i < access->arity; i++)
        if (!is_steady_index(access->args[i], dim, length)) return false;
    return !(plain_dims(access) & dim_bit(dim));
}

static const Dim *offset_dim(const Node *index) {
    if (index->type == NODE_INDEX) return index->dim;
    const int sides = is_operation(index, OP_ADD) ? 2 : is_operation(index, OP_SUB);
    for (int side = 0; side < sides; side++) {
        const Node *moving = index->args[side];
        const Dim *dim = moving->dims & ~index->args[!side]->dims ? offset_dim(moving) : NULL;
        if (dim && !(index->args[!side]->dims & dim_bit(dim))) return dim;
    }
    return NULL;
}

/* A box must start at a multiple of 16 bytes, and a companion has its rows in pairs. */
const Dim *slides_along(const Node *access, const Node *index) {
    const Dim *dim = offset_dim(index);
    int uses = 0;
    for (int i = first_index(access); dim && i < access->arity; i++)
        uses += (access->args[i]->dims & dim_bit(dim)) != 0;
    return uses == 1 && !(plain_dims(access) & dim_bit(dim)) && !companion_of(access->tensor) &&
                   index != index_for(access, contiguous_dim(access->tensor))
               ? dim
               : NULL;
}

const Dim *stored_dim(const Node *access, const Dim *dim) {
    for (int i = 0; i < access->tensor->rank; i++) {
        const Node *index = index_for(access, access->tensor->dims[i]);
        if (index && slides_along(access, index) == dim) return access->tensor->dims[i];
    }
    return dim;
}

/* ---- Making picks ---- */

/* At a fixed place, unless there is an `index`. */
typedef struct {
    Graph *graph;
    const Dim *dim;
    int place;
    const Node *index;
} Pick;

/* A node's own key is longer, so the one table can remember picks too. */
static void **remembered(const Pick *pick, const Node *node) {
    const int key[] = {node->id, pick->dim->index,
                       pick->index ? -1 - pick->index->id : pick->place};
    return map_slot(&pick->graph->interned, key, sizeof key);
}

/* NULL if it has yet to be made. */
static const Node *known_pick(const Pick *pick, const Node *node) {
    return node->dims & dim_bit(pick->dim) ? *remembered(pick, node) : node;
}

static Node picked_access(const Pick *pick, Node access) {
    if (pick->index) return with_index(access, pick->dim, pick->index);
    for (int i = 0; i < access.tensor->rank; i++)
        if (access.tensor->dims[i] == pick->dim) access.picks.at[i] = pick->place;
    access.picks.dims |= dim_bit(pick->dim);
    return access;
}

static Node gather_of(const Node *node, const Dim *dim, const Node *index) {
    return (Node){
        NODE_GATHER,           .dim = dim,         .kind = node->kind,          .arity = 2,
        .args = {node, index}, .span = node->span, .statement = node->statement};
}

/* Makes the node's pick and returns NULL, or else returns an operand that must be picked first. */
static const Node *try_pick(const Pick *pick, const Node *node) {
    Node copy = *node;
    if (pick->index &&
        (node->type == NODE_PRODUCT || node->type == NODE_REDUCE || node->type == NODE_GATHER)) {
        copy = gather_of(node, pick->dim, pick->index);
    } else if (node->type == NODE_INDEX) {
        copy = pick->index ? *pick->index
                           : (Node){NODE_CONSTANT, .value = pick->place, .kind = KIND_INT,
                                    .span = node->span};
    } else if (node->split == pick->dim && is_reduction(node, REDUCE_TOP)) {
        copy.split = NULL;
        copy.value = pick->place;
    } else {
        for (int i = node->type == NODE_GATHER && node->dim == pick->dim; i < copy.arity; i++)
            if (!(copy.args[i] = known_pick(pick, node->args[i]))) return node->args[i];
        if (node->tensor && (plain_dims(node) & dim_bit(pick->dim)))
            copy = picked_access(pick, copy);
    }
    const int id = graph_node(pick->graph, copy)->id;
    *remembered(pick, node) = pick->graph->nodes.items[id];
    return NULL;
}

/* A chain can be as long as the graph, which is too deep for recursion. */
static const Node *make_pick(Pick pick, const Node *node) {
    Arena scratch = {0};
    Nodes waiting = {0};
    if (!known_pick(&pick, node)) PUSH(&scratch, waiting, node);
    while (waiting.count) {
        const Node *first = try_pick(&pick, LAST(waiting));
        if (first)
            PUSH(&scratch, waiting, first);
        else
            waiting.count--;
    }
    arena_free(&scratch);
    return known_pick(&pick, node);
}

const Node *graph_pick(Graph *graph, const Node *node, const Dim *dim, int index) {
    return make_pick((Pick){graph, dim, index}, node);
}

const Node *graph_substitute(Graph *graph, const Node *node, const Dim *dim, const Node *index) {
    return make_pick((Pick){graph, dim, .index = index}, node);
}

static const Node *compare(Graph *graph, const Node *index, Op op, const Node *bound) {
    return graph_compute(graph, index, op, index, graph_widened(graph, bound, index->kind), NULL);
}

const Node *is_in_range(Graph *graph, const Node *index, const Dim *dim) {
    const Node *from_zero = compare(graph, index, OP_GE, graph_constant(graph, index, KIND_INT, 0));
    const Node *below = compare(graph, index, OP_LT, graph_size(graph, index, dim));
    return graph_compute(graph, index, OP_AND, from_zero, below, NULL);
}

const Node *graph_gather_in_place(Graph *graph, const Node *origin, const Node *node,
                                  const Dim *dim, const Node *index) {
    const Node *exists = is_in_range(graph, index, dim);
    const Node *narrow = index->kind == KIND_LONG ? graph_cast(graph, index, EVT_I32) : index;
    const Node *value = graph_substitute(graph, node, dim, narrow);
    return graph_compute(graph, origin, OP_WHERE, exists, value,
                         graph_constant(graph, origin, value->kind, 0));
}

/* w[E=table][T=i] is w[E=table[T=i]], but finds no element where i is out of range. */
static Node through_indices(Graph *graph, const Node *load, const Dim *dim, const Node *index) {
    const Node *exists = is_in_range(graph, index, dim);
    const Node *narrow = index->kind == KIND_LONG ? graph_cast(graph, index, EVT_I32) : index;
    Node moved = *load;
    int guarded = 0;
    for (int i = 0; i < load->arity; i++) {
        if (load->args[i]->dims & dim_bit(dim)) guarded = i;
        moved.args[i] = graph_substitute(graph, load->args[i], dim, narrow);
    }
    const Node *nowhere = graph_constant(graph, load, moved.args[guarded]->kind, -1);
    moved.args[guarded] =
        graph_compute(graph, load, OP_WHERE, exists, moved.args[guarded], nowhere);
    return moved;
}

/* Each step of v[T=v] would double the depth. */
bool takes_index(const Node *node, const Dim *dim) {
    enum { DEEPEST_EXTENDED = 4 };
    return node->type == NODE_LOAD &&
           (!(index_dims(node) & dim_bit(dim)) || node->nesting <= DEEPEST_EXTENDED);
}

const Node *graph_gather(Graph *graph, const Node *node, const Dim *dim, const Node *index) {
    if (!takes_index(node, dim)) return graph_node(graph, gather_of(node, dim, index));
    const Node load =
        index_dims(node) & dim_bit(dim) ? through_indices(graph, node, dim, index) : *node;
    return graph_node(graph, plain_dims(node) & dim_bit(dim) ? with_index(load, dim, index) : load);
}
