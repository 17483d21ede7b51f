/* Values and stores at an index. A near-tie can leave an index in doubt, and a kernel is then right
 * with any that it could be. */
#include "eval/reference.h"

#include <math.h>

/* ---- The places that indices may name ---- */

enum { MOST_OPTIONS = 1 << 12 };

typedef struct {
    int side; /* of a product */
    const Dim *dim;
    Estimate index;
} Index;

/* A point for each side, with the indices in place. */
typedef struct Places Places;
struct Places {
    Reference *reference;
    const Node *node;
    Index indices[2 * EVT_MAX_RANK];
    int count;
    Point at[2];
    void (*visit)(Places *places);
    void *context;
};

static void add_index(Places *p, int side, const Dim *dim, const Node *index, const Point *at) {
    if (index)
        p->indices[p->count++] = (Index){side, dim, reference_value(p->reference, index, at)};
}

static int64_t size_along(const Places *p, const Index *index) {
    return p->reference->problem->sizes.along[index->dim->index];
}

/* All that are out of range are alike. */
static int64_t clamped(const Places *p, const Index *index, Number place) {
    return (int64_t)fminl(fmaxl(place, -1), size_along(p, index));
}

static int64_t count_options(const Places *p, const Index *index) {
    if (index->index.only) return index->index.only->count;
    return clamped(p, index, index->index.high) - clamped(p, index, index->index.low) + 1;
}

/* Leaves the points where the indices are in truth, and returns how many places there may be. */
static double find_places(Places *p, Reference *reference, const Node *node, const Point *at) {
    p->reference = reference;
    p->node = node;
    p->count = 0;
    if (node->type == NODE_GATHER) add_index(p, 0, node->dim, node->args[1], at);
    for (int side = 0; side < 1 + (node->type == NODE_PRODUCT); side++) {
        const Node *access = node->type == NODE_PRODUCT ? node->args[side] : node;
        for (int i = 0; access->tensor && i < access->tensor->rank; i++)
            add_index(p, side, access->tensor->dims[i], index_for(access, access->tensor->dims[i]),
                      at);
        p->at[side] = *at;
    }
    double options = 1;
    for (const Index *index = p->indices; index < p->indices + p->count; index++) {
        p->at[index->side].along[index->dim->index] = clamped(p, index, index->index.truth);
        options *= (double)count_options(p, index);
    }
    return options;
}

/* NULL if an index is out of range. */
static const Point *point_of(const Places *p, int side) {
    for (const Index *index = p->indices; index < p->indices + p->count; index++) {
        const int64_t place = p->at[side].along[index->dim->index];
        if (index->side == side && (place < 0 || place >= size_along(p, index))) return NULL;
    }
    return &p->at[side];
}

static void visit_options(Places *p, int first) {
    if (first == p->count) {
        p->visit(p);
        return;
    }
    const Index *index = &p->indices[first];
    for (int64_t i = 0; i < count_options(p, index); i++) {
        p->at[index->side].along[index->dim->index] =
            index->index.only ? clamped(p, index, index->index.only->values[i])
                              : clamped(p, index, index->index.low) + i;
        visit_options(p, first + 1);
    }
}

/* ---- Gathers ---- */

static Estimate unknown(const Node *node, Number truth) {
    if (node->kind == KIND_BOOL) return (Estimate){truth, 0, 1};
    return node->kind == KIND_FLOAT ? (Estimate){truth, -INFINITY, INFINITY, true}
                                    : estimate_anything(node->kind, truth);
}

static Estimate value_there(const Places *p, Addends *addends) {
    const Node *node = p->node;
    const Point *at = point_of(p, 0);
    if (chained_side(node) >= 0)
        return chained_value(p->reference, node, (const Point *[]){at, point_of(p, 1)}, addends);
    if (node->type == NODE_PRODUCT)
        return product_value(p->reference->products->by_id[node->id],
                             (const Point *[]){at, point_of(p, 1)}, addends);
    if (!at) return estimate_exactly(0);
    if (node->type == NODE_GATHER) return reference_value(p->reference, node->args[0], at);
    const Array *array = &p->reference->problem->arrays[node->tensor->index];
    return estimate_exactly(
        dtype_decode(node->tensor->dtype, array_picked_element(array, &node->picks, at)));
}

static void allow_option(Places *p) {
    Estimate *result = p->context;
    Addends unused;
    const Estimate option = value_there(p, &unused);
    if (option.may_be_nan) estimate_allow(result, NAN);
    if (option.low > option.high) return;
    estimate_allow(result, option.low);
    estimate_allow(result, option.high);
}

/* A kernel may pick an element by adding zeros to it, which loses the sign of a zero. */
static Estimate gathered_value(Reference *reference, const Node *node, const Point *at,
                               Addends *addends) {
    Places places;
    const double options = find_places(&places, reference, node, at);
    Estimate result = value_there(&places, addends);
    if (options > MOST_OPTIONS) return unknown(node, result.truth);
    places.visit = allow_option;
    places.context = &result;
    if (options > 1) visit_options(&places, 0);
    if (node->kind == KIND_FLOAT && result.high == 0) estimate_allow(&result, 0);
    return result;
}

/* ---- Grouped products ---- */

/* The terms of the latest group, by their number along the summed dimensions. */
typedef struct Members {
    bool is_known, is_in_doubt;
    uint64_t group;
    VEC(uint64_t) terms;
    float *factors[2];
} Members;

static const Members *find_members(Reference *reference, const Node *product, const Point *at) {
    const Point *sizes = &reference->problem->sizes;
    const DimSet summed = dim_bit(product->dim) | product->over;
    const uint64_t group = point_number(product->args[2]->dims & ~summed, sizes, at);
    const uint64_t all = (uint64_t)point_count(summed, sizes);
    if (!reference->members)
        reference->members = NEW(reference->arena, Members, reference->problem->graph->nodes.count);
    Members *members = &reference->members[product->id];
    if (members->is_known && members->group == group) return members;
    for (int side = 0; side < 2 && !members->is_known; side++)
        members->factors[side] = NEW(reference->arena, float, all + FP8_STEP);
    members->is_known = true;
    members->is_in_doubt = false;
    members->group = group;
    members->terms.count = 0;
    Point term = *at;
    for (uint64_t number = 0; number < all; number++) {
        move_to_number(summed, sizes, number, &term);
        const Estimate is_member = reference_value(reference, product->args[2], &term);
        members->is_in_doubt |= is_member.low != is_member.high;
        if (is_member.truth != 0) PUSH(reference->arena, members->terms, number);
    }
    return members;
}

static Estimate grouped_value(Reference *reference, const Node *product, const Point *at,
                              Addends *addends) {
    const Members *members = find_members(reference, product, at);
    const int count = members->terms.count;
    bool is_in_doubt = members->is_in_doubt;
    Point term = *at;
    for (int i = 0; i < count; i++) {
        move_to_number(dim_bit(product->dim) | product->over, &reference->problem->sizes,
                       members->terms.items[i], &term);
        for (int side = 0; side < 2; side++) {
            const Node *operand = product->args[side];
            const Estimate factor = reference_value(reference, operand, &term);
            is_in_doubt |= factor.low < factor.high;
            members->factors[side][i] =
                (float)(operand->tensor->dtype == EVT_TF32 ? dtype_round(EVT_TF32, factor.truth)
                                                           : factor.truth);
        }
    }
    for (int side = 0; side < 2; side++)
        memset(members->factors[side] + count, 0, FP8_STEP * sizeof(float));
    const Estimate value =
        product_of_terms(reference->products->by_id[product->id], members->factors[0],
                         members->factors[1], count, addends);
    return is_in_doubt ? unknown(product, value.truth) : value;
}

Estimate indexed_value(Reference *reference, const Node *node, const Point *at, Addends *addends) {
    return (is_grouped_product(node) ? grouped_value : gathered_value)(reference, node, at,
                                                                       addends);
}

/* ---- Scattered stores ---- */

bool find_element(Reference *reference, const Node *store, Point *at, bool *is_sure) {
    Places places;
    *is_sure = find_places(&places, reference, store, at) == 1;
    *at = places.at[0];
    return point_of(&places, 0);
}

typedef enum { UNTOUCHED, PERHAPS_WRITTEN, WRITTEN } Mark;

/* For each point along the dimensions that decide whether an element is written. */
typedef struct {
    DimSet dims;
    uint8_t *marks;
} Marks;

static uint8_t *mark_at(const Marks *marks, const Reference *reference, const Point *at) {
    return &marks->marks[point_number(marks->dims, &reference->problem->sizes, at)];
}

static void mark_option(Places *p) {
    uint8_t *mark = point_of(p, 0) ? mark_at(p->context, p->reference, &p->at[0]) : NULL;
    if (mark && *mark == UNTOUCHED) *mark = PERHAPS_WRITTEN;
}

static void mark_written(Reference *reference, const Node *store, Marks *marks, Verdict *verdict) {
    for (Walk walk = walk_start(index_dims(store), &reference->problem->sizes); !walk.done;
         walk_next(&walk)) {
        Places places = {.visit = mark_option, marks};
        if (find_places(&places, reference, store, &walk.at) > 1) {
            visit_options(&places, 0);
        } else if (point_of(&places, 0)) {
            uint8_t *mark = mark_at(marks, reference, &places.at[0]);
            if (*mark == WRITTEN && verdict->clashes++ == 0) verdict->first_clash = places.at[0];
            *mark = WRITTEN;
        }
    }
}

void check_scattered(Reference *reference, const Node *store, Verdict *verdict) {
    const Point *sizes = &reference->problem->sizes;
    const Array *output = &reference->problem->arrays[store->tensor->index];
    if (!output->bytes) return;
    Arena scratch = {0};
    Marks marks = {tensor_dims(store->tensor) & dims_under_index(store)};
    marks.marks = NEW(&scratch, uint8_t, (size_t)point_count(marks.dims, sizes));
    mark_written(reference, store, &marks, verdict);
    const Number cleared = dtype_round(store->tensor->dtype, 0); /* e8m0 has no 0 */
    for (Walk walk = walk_start(tensor_dims(store->tensor), sizes); !walk.done; walk_next(&walk)) {
        if (*mark_at(&marks, reference, &walk.at) != UNTOUCHED) continue;
        verdict->checked++;
        if (array_get(output, &walk.at) != cleared && verdict->wrong++ == 0)
            verdict->first_wrong = (Witness){walk.at, estimate_exactly(cleared)};
    }
    arena_free(&scratch);
}
