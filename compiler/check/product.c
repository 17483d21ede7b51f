/* Checks `x @ w` and `dot(x, w, K)`. */
#include "check/idioms/idioms.h"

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
                  "the copy engine takes operands straight from memory to the tensor "
                  "cores: scale the product instead, or compute this in an earlier kernel");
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

static const Dim *first_dim(const Graph *graph, DimSet dims) {
    return graph->dims.items[__builtin_ctzll(dims)];
}

/* Tiles can always lie along a contiguous name, so that one makes the best guess. */
static const Dim *guess_contracted(const Graph *graph, const Tensor *operand, DimSet choices) {
    const Dim *contiguous = contiguous_dim(operand);
    return choices & dim_bit(contiguous) ? contiguous : first_dim(graph, choices);
}

/* The one shared name or, among several, the one that no output has. */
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
    diag_error(c->diags, term->span, "cannot sum over %s, which '%s' does not have", dim->name,
               lacking->tensor->name);
    return NULL;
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
