/* Checks `x @ w`, `dot(x, w, K)` and `.T`. */
#include "check/idioms/idioms.h"

/* ---- Transposes ---- */

/* Dimensions are matched by name, so `.T` changes nothing. Then `h - h.T` would be 0, which cannot
 * be what was meant. So each `.T` is a node for as long as it takes to find such meetings. */

const Node *untransposed(const Node *value) {
    return is_operation(value, OP_TRANSPOSE) ? value->args[0] : value;
}

const Node *check_transpose(Checker *c, const Term *term) {
    const Node *value = check_term(c, term->args.items[0]);
    if (!value || value != untransposed(value)) return value ? untransposed(value) : NULL;
    return make_node(
        c, term->span,
        (Node){NODE_COMPUTE, OP_TRANSPOSE, .kind = value->kind, .arity = 1, .args = {value}});
}

static void report_own_transpose(Checker *c, Span span) {
    Diag *diag = diag_error(c->diags, span, "a value meets its own '.T' here");
    diag_note(diag, NOWHERE,
              "dimensions are matched by name, so '.T' changes nothing, and each element would "
              "meet itself");
    diag_note(diag, NOWHERE,
              "declare the tensors a second time with other names for their dimensions, as in "
              "a: bf16[M, K] and b: bf16[N, K], and pass the same address for both");
}

/* Of 64 sources, those that a value is made of element by element: as they are, and transposed. */
typedef struct {
    uint64_t plain, transposed;
} Sources;

static bool is_pointwise(const Node *node) {
    return node->type != NODE_PRODUCT && node->type != NODE_REDUCE && node->type != NODE_GATHER &&
           !node->picks.indexed;
}

/* A matrix that is not made element by element from another. */
static bool is_source(const Node *node) {
    bool has_matrix = false;
    for (int i = 0; i < node->arity; i++) has_matrix |= dim_count(node->args[i]->dims) > 1;
    return dim_count(node->dims) > 1 && (!has_matrix || !is_pointwise(node));
}

/* The first node where a source from `first` on meets its transpose, or NULL. */
static const Node *find_meeting(const Graph *graph, int first, Sources *sources) {
    for (int id = first; id < graph->nodes.count; id++) {
        const Node *node = graph->nodes.items[id];
        Sources own = {is_source(node) && id < first + 64 ? (uint64_t)1 << (id - first) : 0};
        const bool inherits = is_pointwise(node);
        for (int i = 0; i < node->arity && inherits; i++) {
            if (node->args[i]->id < first) continue;
            own.plain |= sources[node->args[i]->id].plain;
            own.transposed |= sources[node->args[i]->id].transposed;
        }
        if (own.plain & own.transposed) return node;
        sources[id] = is_operation(node, OP_TRANSPOSE) ? (Sources){own.transposed, own.plain} : own;
    }
    return NULL;
}

static const Node *drop_transpose(Graph *graph, Node copy, const void *context) {
    (void)context;
    return is_operation(&copy, OP_TRANSPOSE) ? copy.args[0] : graph_node(graph, copy);
}

void settle_transposes(Checker *c) {
    int last = -1;
    EACH (node, c->graph->nodes)
        if (is_operation(node, OP_TRANSPOSE)) last = max_int(last, node->args[0]->id);
    Sources *sources = NEW(c->scratch, Sources, (size_t)c->graph->nodes.count);
    for (int first = 0; first <= last; first += 64) {
        const Node *meeting = find_meeting(c->graph, first, sources);
        if (!meeting) continue;
        report_own_transpose(c, meeting->span);
        return;
    }
    bool is_needed = false;
    const bool *live = find_live_nodes(c->graph);
    EACH (node, c->graph->nodes) is_needed |= live[node->id] && is_operation(node, OP_TRANSPOSE);
    if (is_needed) rebuild_graph(c->graph, drop_transpose, NULL);
}

/* ---- Products ---- */

static bool is_product_dtype(evt_dtype dtype) {
    return dtype_bits(dtype) == 16 || dtype == EVT_TF32 || dtype_is_fp8(dtype) || dtype == EVT_I8 ||
           dtype == EVT_U8;
}

/* Both 16-bit floats hold each of its values. */
static bool widens_exactly(evt_dtype dtype) {
    return dtype_is_nibble(dtype) || (dtype_bits(dtype) == 8 && is_product_dtype(dtype));
}

typedef struct {
    const Term *term;
    const Node *written, *value; /* with and without any `.T` */
    const char *name;
} Operand;

static bool is_stored_form(const Node *value) {
    return ungathered(value)->type == NODE_LOAD || ungathered(value)->type == NODE_CAST;
}

static bool is_operand(const Node *value) {
    return value && is_stored_form(value) && is_product_dtype(stored_dtype(value));
}

static Operand check_operand(Checker *c, const Term *term) {
    const Node *node = without_view(c, check_term(c, term));
    if (!node) return (Operand){term};
    const Node *value = untransposed(node);
    return (Operand){term, node, value,
                     value->tensor ? value->tensor->name
                                   : source_quote(c->arena, c->diags->source, term->span)};
}

static void widen_to_meet(Checker *c, Operand *narrow, Operand other) {
    if (!narrow->value || !is_stored_form(narrow->value) || !is_operand(other.value) ||
        !widens_exactly(stored_dtype(narrow->value)) || dtype_bits(stored_dtype(other.value)) != 16)
        return;
    narrow->value = make_cast(c, narrow->term->span, stored_dtype(other.value), narrow->value);
}

/* Only a float's cast is sure to be what was meant: bytes need a scale first. */
static void report_computed_operand(Checker *c, Operand operand, Operand other) {
    const evt_dtype dtype = is_operand(other.value) ? stored_dtype(other.value) : EVT_BF16;
    const Span span = operand.term->span;
    Diag *diag = diag_error(c->diags, span, "an operand of a matmul must be an input or a cast");
    diag_offer(diag, dtype_bytes(dtype) > 1, span,
               format(c->arena, "%s(%s)", dtype_name(dtype), argument_text(c, operand.term)));
    diag_note(diag, NOWHERE,
              "tensor cores take narrow values, and precision drops only where that is written");
}

static void report_operand_dtype(Checker *c, Operand operand) {
    const Tensor *tensor = operand.value->tensor;
    Diag *diag =
        diag_error(c->diags, operand.term->span, "tensor cores cannot multiply '%s', which is %s",
                   operand.name, dtype_name(stored_dtype(operand.value)));
    if (!tensor || tensor->dtype != EVT_F32) {
        diag_note(diag, tensor ? tensor->span : NOWHERE,
                  dtype_is_nibble(stored_dtype(operand.value))
                      ? "a 4-bit operand needs a cast, unless the other is bf16 or f16"
                      : "operands are bf16, f16, tf32, e4m3, e5m2, i8 or u8");
        return;
    }
    diag_guess(diag, format(c->arena, "%s: tf32", tensor->name));
    diag_note(diag, NOWHERE, "tf32 is the same bytes, rounded to 10 mantissa bits when multiplied");
}

static bool accepts_operand(Checker *c, Operand operand, Operand other) {
    if (!operand.value || is_operand(operand.value)) return operand.value;
    if (is_stored_form(operand.value))
        report_operand_dtype(c, operand);
    else
        report_computed_operand(c, operand, other);
    return false;
}

/* The two FP8 types may mix, and so may i8 and u8. */
static bool check_dtypes_agree(Checker *c, Span span, Operand left, Operand right) {
    const evt_dtype a = stored_dtype(left.value), b = stored_dtype(right.value);
    if (a == b || (dtype_bytes(a) == 1 && dtype_bytes(b) == 1 && dtype_kind(a) == dtype_kind(b)))
        return true;
    Diag *diag = diag_error(
        c->diags, span, "the operands of a matmul need one dtype, but '%s' is %s and '%s' is %s",
        left.name, dtype_name(a), right.name, dtype_name(b));
    const bool widens_left = dtype_bytes(a) < dtype_bytes(b);
    diag_note(diag, NOWHERE, "nothing is converted unless that is written, as in %s(%s)",
              dtype_name(widens_left ? b : a), widens_left ? left.name : right.name);
    return false;
}

static DimSet output_dims(const Graph *graph) {
    DimSet dims = 0;
    EACH (tensor, graph->tensors)
        if (tensor->use == EVT_OUTPUT) dims |= tensor_dims(tensor);
    return dims;
}

static bool fills_a_block(const Dim *dim) {
    enum { K_BLOCK = 64 };
    return dim->fixed == SIZE_AT_RUN_TIME || dim->fixed % K_BLOCK == 0;
}

/* Of several dimensions to sum over, the one for the main loop's K blocks. TMA can always take an
 * input along its contiguous dimension. Otherwise outer ones, such as a batch or heads, tend to be
 * short, so it is the innermost that could fill a block, or else the longest. */
static const Dim *innermost_of(const Graph *graph, Operand left, Operand right, DimSet choices) {
    const Tensor *inputs[] = {left.value->tensor, right.value->tensor};
    for (int i = 0; i < COUNT(inputs); i++)
        if (inputs[i] && inputs[i]->sparse && (choices & dim_bit(contiguous_dim(inputs[i]))))
            return contiguous_dim(inputs[i]);
    for (int i = 0; i < COUNT(inputs); i++)
        if (inputs[i] && (choices & dim_bit(contiguous_dim(inputs[i]))))
            return contiguous_dim(inputs[i]);
    for (int i = 0; i < COUNT(inputs); i++)
        for (int depth = 0; inputs[i] && depth < inputs[i]->rank; depth++)
            if ((choices & dim_bit(dim_at_depth(inputs[i], depth))) &&
                fills_a_block(dim_at_depth(inputs[i], depth)))
                return dim_at_depth(inputs[i], depth);
    for (int i = graph->dims.count - 1; i >= 0; i--)
        if ((choices & dim_bit(graph->dims.items[i])) && fills_a_block(graph->dims.items[i]))
            return graph->dims.items[i];
    const Dim *longest = first_dim(graph, choices);
    EACH (dim, graph->dims)
        if ((choices & dim_bit(dim)) && count_elements(graph, dim_bit(dim), TYPICAL_SIZE) >
                                            count_elements(graph, dim_bit(longest), TYPICAL_SIZE))
            longest = dim;
    return longest;
}

/* The one shared dimension or, among several, the one that no index brought in and no output has.
 */
DimSet inferred_sum(DimSet shared, DimSet plain, DimSet stored) {
    const DimSet summed = plain ? plain : shared;
    return dim_count(summed) > 1 ? summed & ~stored : summed;
}

/* 0 after an error. */
static DimSet infer_contracted(Checker *c, const Term *term, Operand left, Operand right) {
    const Span span = term->span;
    const DimSet shared = left.value->dims & right.value->dims;
    const DimSet plain = shared & ~brought_in(c, left.value) & ~brought_in(c, right.value);
    const DimSet summed = inferred_sum(shared, plain, output_dims(c->graph));
    if (dim_count(summed) == 1) return summed;
    const char *a = left.name, *b = right.name;
    if (!shared) {
        if (report_case_clash(c, left.value->dims | right.value->dims)) return 0;
        Diag *diag = diag_error(c->diags, span, "%s%s and %s%s share no dimension to sum over", a,
                                dims_text(c->graph, left.value->dims), b,
                                dims_text(c->graph, right.value->dims));
        diag_note(diag, NOWHERE,
                  "dimensions are matched by name: give the summed one the same name in both");
        return 0;
    }
    const char *guess = innermost_of(c->graph, left, right, summed ? summed : shared)->name;
    Diag *diag = diag_error(c->diags, span, "'%s' and '%s' share %s: say which one to sum over", a,
                            b, dims_text(c->graph, shared));
    if (c->scope == c->kernel) /* a fn cannot name the dimension */
        diag_guess(diag, format(c->arena, "dot(%s, %s, %s)", a, b, guess));
    else
        diag_note(diag, NOWHERE, "write dot(a, b, D), and take the dimension D as a parameter");
    if (dim_count(summed) > 1)
        diag_note(diag, NOWHERE, "to sum over all of %s, give dot() each of them",
                  dims_text(c->graph, summed));
    return 0;
}

/* The dimensions that follow the operands of `dot`, or 0 after an error. An operand may lack those
 * of the groups' index. */
static DimSet check_contracted(Checker *c, const Term *call, Operand left, Operand right,
                               const Node *is_member) {
    const DimSet shared = left.value->dims & right.value->dims;
    DimSet summed = 0;
    for (int i = 2; i < call->args.count - (is_member != NULL); i++) {
        const Term *term = call->args.items[i];
        const Dim *dim = check_dim(c, term);
        if (!dim) return 0;
        if (summed & dim_bit(dim)) {
            diag_error(c->diags, term->span, "%s is given twice", dim->name);
            return 0;
        }
        const bool is_last = i == call->args.count - 2;
        const DimSet spared =
            is_member && (!is_last || (summed & shared)) ? is_member->args[0]->dims : 0;
        if (!((shared | spared) & dim_bit(dim))) {
            diag_error(c->diags, term->span, "cannot sum over %s, which '%s' does not have",
                       dim->name, left.value->dims & dim_bit(dim) ? right.name : left.name);
            return 0;
        }
        summed |= dim_bit(dim);
    }
    return summed;
}

/* A product sums over one dimension. A pass moves the sum over any others into its main loop. */
const Node *check_product(Checker *c, const Term *term) {
    Operand left = check_operand(c, term->args.items[0]);
    Operand right = check_operand(c, term->args.items[1]);
    widen_to_meet(c, &left, right);
    widen_to_meet(c, &right, left);
    const bool has_left = accepts_operand(c, left, right);
    if (!accepts_operand(c, right, left) || !has_left) return NULL;
    if (left.written != right.written && left.value == right.value) {
        report_own_transpose(c, term->span);
        return NULL;
    }
    if (!check_dtypes_agree(c, term->span, left, right)) return NULL;
    const Node *is_member = NULL;
    if (LAST(term->args)->label.text &&
        !(is_member = check_membership(c, LAST(term->args), left.value->dims | right.value->dims)))
        return NULL;
    const DimSet summed = term->args.count > 2 ? check_contracted(c, term, left, right, is_member)
                                               : infer_contracted(c, term, left, right);
    if (!summed) return NULL;
    /* TMA cannot follow an index from one term of a K block to the next. */
    const DimSet shared = summed & left.value->dims & right.value->dims;
    const DimSet plain =
        is_member ? 0 : shared & ~brought_in(c, left.value) & ~brought_in(c, right.value);
    const Dim *dim = innermost_of(c->graph, left, right, plain ? plain : shared);
    const Kind kind = left.value->kind;
    const Node *product =
        make_node(c, term->span,
                  (Node){NODE_PRODUCT, .dim = dim, .over = is_member ? summed & ~dim_bit(dim) : 0,
                         .kind = kind, .arity = is_member ? 3 : 2,
                         .args = {left.value, right.value, is_member}});
    if (is_member || summed == dim_bit(dim)) return product;
    return make_node(c, term->span,
                     (Node){NODE_REDUCE, .reduction = REDUCE_SUM, .over = summed & ~dim_bit(dim),
                            .kind = kind, .arity = 1, .args = {product}});
}
