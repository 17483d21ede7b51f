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

/* A matrix that is not made element by element from another. */
static bool is_source(const Node *node) {
    bool has_matrix = false;
    for (int i = 0; i < node->arity; i++) has_matrix |= dim_count(node->args[i]->dims) > 1;
    return dim_count(node->dims) > 1 &&
           (!has_matrix || node->type == NODE_PRODUCT || node->type == NODE_REDUCE);
}

/* The first node where a source from `first` on meets its transpose, or NULL. */
static const Node *find_meeting(const Graph *graph, int first, Sources *sources) {
    for (int id = first; id < graph->nodes.count; id++) {
        const Node *node = graph->nodes.items[id];
        Sources own = {is_source(node) && id < first + 64 ? (uint64_t)1 << (id - first) : 0};
        const bool inherits = node->type != NODE_PRODUCT && node->type != NODE_REDUCE;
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
    const bool is_byte_number = dtype_bytes(dtype) == 1 && dtype != EVT_BOOL;
    return dtype == EVT_BF16 || dtype == EVT_F16 || dtype == EVT_TF32 || is_byte_number;
}

static void report_computed_operand(Checker *c, const Term *term, const Node *operand) {
    Diag *diag = diag_error(c->diags, term->span,
                            "an operand of a product must be an input, not a computed value");
    if (!diags_lists(c->diags, diag)) return;
    if (operand->has_product)
        diag_note(diag, NOWHERE,
                  "a tile of this product needs whole rows of the earlier one, which other tiles "
                  "compute: store that as an output, and multiply it in a second kernel");
    else
        diag_note(diag, NOWHERE,
                  "TMA takes operands straight from memory to the tensor cores: scale the product "
                  "instead, or compute this in an earlier kernel");
}

static void report_operand_dtype(Checker *c, const Term *term, const Tensor *tensor) {
    Diag *diag = diag_error(c->diags, term->span, "tensor cores cannot multiply '%s', which is %s",
                            tensor->name, dtype_name(tensor->dtype));
    if (tensor->dtype != EVT_F32) {
        diag_note(diag, tensor->span, "operands are bf16, f16, tf32, e4m3, e5m2, i8 or u8");
        return;
    }
    diag_guess(diag, format(c->arena, "%s: tf32", tensor->name));
    diag_note(diag, NOWHERE, "tf32 is the same bytes, rounded to 10 mantissa bits when multiplied");
}

static const Node *check_operand(Checker *c, const Term *term) {
    const Node *node = without_view(c, check_term(c, term));
    if (!node) return NULL;
    const Node *load = untransposed(node);
    if (load->type != NODE_LOAD)
        report_computed_operand(c, term, node);
    else if (!is_product_dtype(load->tensor->dtype))
        report_operand_dtype(c, term, load->tensor);
    else
        return node;
    return NULL;
}

/* The two FP8 types may mix, and so may i8 and u8. */
static bool check_dtypes_agree(Checker *c, Span span, const Tensor *left, const Tensor *right) {
    const bool both_bytes = dtype_bytes(left->dtype) == 1 && dtype_bytes(right->dtype) == 1;
    if (left->dtype == right->dtype ||
        (both_bytes && dtype_kind(left->dtype) == dtype_kind(right->dtype)))
        return true;
    Diag *diag = diag_error(
        c->diags, span, "the operands of a product need one dtype, but '%s' is %s and '%s' is %s",
        left->name, dtype_name(left->dtype), right->name, dtype_name(right->dtype));
    diag_note(diag, NOWHERE,
              "nothing is converted on the way to the tensor cores: convert one before the call");
    return false;
}

static DimSet output_dims(const Graph *graph) {
    DimSet dims = 0;
    EACH (tensor, graph->tensors)
        if (tensor->use == EVT_OUTPUT) dims |= tensor_dims(tensor);
    return dims;
}

/* Tiles can always lie along a contiguous dimension, so that one makes the best guess. */
static const Dim *guess_contracted(const Graph *graph, const Tensor *operand, DimSet choices) {
    const Dim *contiguous = contiguous_dim(operand);
    return choices & dim_bit(contiguous) ? contiguous : first_dim(graph, choices);
}

/* The one shared dimension or, among several, the one that no output has. */
static const Dim *infer_contracted(Checker *c, const Term *term, const Node *left,
                                   const Node *right) {
    const Span span = term->span;
    const DimSet shared = left->dims & right->dims;
    const DimSet summed = dim_count(shared) > 1 ? shared & ~output_dims(c->graph) : shared;
    if (dim_count(summed) == 1) return first_dim(c->graph, summed);
    const char *a = left->tensor->name, *b = right->tensor->name;
    if (!shared) {
        if (report_case_clash(c, left->dims | right->dims)) return NULL;
        Diag *diag =
            diag_error(c->diags, span, "%s%s and %s%s share no dimension to sum over", a,
                       dims_text(c->graph, left->dims), b, dims_text(c->graph, right->dims));
        diag_note(diag, NOWHERE,
                  "dimensions are matched by name: give the summed one the same name in both");
        return NULL;
    }
    const char *guess = guess_contracted(c->graph, left->tensor, summed ? summed : shared)->name;
    Diag *diag = diag_error(c->diags, span, "'%s' and '%s' share %s: say which one to sum over", a,
                            b, dims_text(c->graph, shared));
    if (c->scope == c->kernel) /* a fn cannot name the dimension */
        diag_guess(diag, format(c->arena, "dot(%s, %s, %s)", a, b, guess));
    else
        diag_note(diag, NOWHERE, "write dot(a, b, D), and take the dimension D as a parameter");
    if (dim_count(summed) > 1)
        diag_note(diag, NOWHERE,
                  "a product sums over one name: to sum over all of %s, declare them as one, or "
                  "put sum() around the dot()",
                  dims_text(c->graph, summed));
    return NULL;
}

static const Dim *check_contracted(Checker *c, const Term *term, const Node *left,
                                   const Node *right) {
    const Dim *dim = check_dim(c, term);
    if (!dim || left->dims & right->dims & dim_bit(dim)) return dim;
    const Node *lacking = left->dims & dim_bit(dim) ? right : left;
    return REFUSE(c, term->span, "cannot sum over %s, which '%s' does not have", dim->name,
                  lacking->tensor->name);
}

const Node *check_product(Checker *c, const Term *term, const Term *contracted) {
    const Node *left = check_operand(c, term->args.items[0]);
    const Node *right = check_operand(c, term->args.items[1]);
    if (!left || !right) return NULL;
    if (left != right && untransposed(left) == untransposed(right)) {
        report_own_transpose(c, term->span);
        return NULL;
    }
    left = untransposed(left);
    right = untransposed(right);
    if (!check_dtypes_agree(c, term->span, left->tensor, right->tensor)) return NULL;
    const Dim *dim = contracted ? check_contracted(c, contracted, left, right)
                                : infer_contracted(c, term, left, right);
    if (!dim) return NULL;
    return make_node(
        c, term->span,
        (Node){NODE_PRODUCT, .dim = dim, .kind = left->kind, .arity = 2, .args = {left, right}});
}
