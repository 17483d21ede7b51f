/* What the forward pass saves. Elementwise work is recomputed for nothing, so the choice is between
 * the bytes of a tensor and the cost of repeating a matmul, a reduction or an operand's store: a
 * minimum cut. */
#include "base/flow.h"
#include "grad/derivation.h"

/* How much of a value the backward pass relies on. */
typedef enum { NEEDS_ROUGHLY, NEEDS_SIGN, NEEDS_EXACTLY } Need;

/* Each array goes by Value.id. */
typedef struct {
    Derivation *d;
    const Values values;
    const bool *is_forward;
    bool *is_unsaved;
    bool *is_written;    /* by the kernel itself, rather than within a function */
    Dtype *rounded;      /* 16 bits that may hold it, if it comes of a matmul that is no finer */
    bool *is_wide;       /* it is an integer that comes of a matmul */
    DimSet *lasting;     /* the dimensions of the outputs and operands that it goes into */
    bool *must_be_exact; /* as earlier cuts have shown */
} Saver;

/* ---- Facts ---- */

static Dtype product_dtype(const Value *dot) {
    for (int side = 0; side < 2; side++)
        if (dtype_bits(arg_of(dot, side)->dtype.id) == 16) return arg_of(dot, side)->dtype;
    return arg_of(dot, 0)->dtype.id == EVT_TF32 ? (Dtype){0} : (Dtype){EVT_BF16, "bf16"};
}

static void derive_facts(const Saver *s) {
    EACH (value, s->values) {
        if (!s->is_forward[value->id]) continue;
        const bool is_dot = value->type == VALUE_DOT;
        if (is_dot) s->rounded[value->id] = product_dtype(value);
        s->is_wide[value->id] = is_dot;
        EACH (arg, value->args) {
            if (!is_dot && !value->over && !s->rounded[value->id].name && arg->kind != KIND_BOOL)
                s->rounded[value->id] = s->rounded[arg->id];
            s->is_wide[value->id] |= s->is_wide[arg->id] && arg->kind == KIND_INT;
        }
    }
    EACH (output, s->d->source.outputs) {
        s->lasting[output->value->id] |= output->value->dims;
        s->is_written[output->value->id] = true;
    }
    for (int id = s->values.count - 1; id >= 0; id--) {
        const Value *value = s->values.items[id];
        const Values written = value->type == VALUE_CALL ? value->written : value->args;
        EACH (arg, written) s->is_written[arg->id] |= s->is_written[id];
        EACH (arg, value->args)
            if (s->is_forward[id])
                s->lasting[arg->id] |= value->type == VALUE_DOT ? arg->dims : s->lasting[id];
    }
}

/* A cast keeps its own dtype, since it may be an operand. */
static Dtype saved_dtype(const Saver *s, const Value *value) {
    if (value->dtype.name) return value->dtype;
    if (value->kind == KIND_FLOAT && s->rounded[value->id].name && !s->must_be_exact[value->id])
        return s->rounded[value->id];
    const bool may_wrap =
        value->kind == KIND_INT && s->is_wide[value->id] &&
        (value->type == VALUE_DOT || value->type == VALUE_OP || reduces_by(value, "sum"));
    const evt_dtype dtype = may_wrap ? EVT_I64 : kind_dtype(value->kind);
    return (Dtype){dtype, dtype_name(dtype)};
}

/* An output that has the value well enough, or NULL. */
static const Port *output_with(const Saver *s, const Value *value) {
    EACH (output, s->d->source.outputs) {
        const bool rounds_it = output->value->type == VALUE_CAST &&
                               arg_of(output->value, 0) == value &&
                               same(output->value->dtype.name, output->dtype.name);
        if ((output->value != value && !rounds_it) || output->places.count) continue;
        const bool may_round = value->kind == KIND_FLOAT && !s->must_be_exact[value->id];
        if (value->dtype.name ? same(value->dtype.name, output->dtype.name)
                              : same(output->dtype.name, kind_name(value->kind)) ||
                                    (may_round && dtype_bits(output->dtype.id) >= 16 &&
                                     dtype_kind(output->dtype.id) == KIND_FLOAT))
            return output;
    }
    return NULL;
}

/* ---- Costs, in bytes ---- */

/* An H100 does some 128 multiply-adds in the time that a byte takes to go to memory and back. */
enum { GUESSED_SIZE = 1024, TERMS_PER_BYTE = 64, BYTES_PER_TENSOR = 16, SHORT_SIZE = 128 };

static double elements(const Saver *s, DimSet dims) {
    return count_elements(s->d->pool.graph, dims, GUESSED_SIZE);
}

static int64_t as_cost(double bytes) {
    return bytes < 0x1p44 ? (int64_t)bytes : INT64_C(1) << 44;
}

static int64_t cost_of_saving(const Saver *s, const Value *value) {
    if (!s->is_forward[value->id] || s->is_unsaved[value->id] || !value->args.count)
        return FLOW_UNLIMITED;
    if (output_with(s, value)) return 1;
    const evt_dtype dtype = saved_dtype(s, value).id;
    if (dtype_is_nibble(dtype) || value->is_sparse || value->order.count > EVT_MAX_RANK)
        return FLOW_UNLIMITED;
    /* Among values of one size, it should be one that the source shows. Nor should it be a tanh or
     * a sigmoid: rounded, those lose the distance to 1 that their slope is made of. */
    const bool loses_ties =
        !s->is_written[value->id] || is_op(value, OP_TANH) || is_op(value, OP_SIGMOID);
    return as_cost(elements(s, value->dims) * dtype_bytes(dtype)) + BYTES_PER_TENSOR + loses_ties;
}

/* A kernel that only reduces a matmul, as a loss does its logits, is there so as not to store it.
 */
static bool outgrows_every_tensor(const Saver *s, const Value *dot) {
    EACH (input, s->d->source.inputs)
        if (!(dot->dims & ~input->value->dims)) return false;
    for (int side = 0; side < 2; side++) {
        const DimSet own = dot->dims & ~arg_of(dot, !side)->dims;
        if (!(own & s->lasting[dot->id]) && elements(s, own) > SHORT_SIZE) return true;
    }
    return false;
}

/* Unless it chains them, the forward pass stores such an operand anyway. */
static bool passes_between_matmuls(const Saver *s, const Value *value) {
    if (value->type != VALUE_CAST || !s->rounded[value->id].name ||
        cost_of_saving(s, value) == FLOW_UNLIMITED)
        return false;
    EACH (dot, s->values)
        if (s->is_forward[dot->id] && dot->type == VALUE_DOT &&
            (arg_of(dot, 0) == value || arg_of(dot, 1) == value))
            return true;
    return false;
}

/* What a cast rounds is as good as the cast, if it would be saved in that dtype. */
static const Value *earliest_form(const Saver *s, const Value *cast) {
    const Value *inner = arg_of(cast, 0);
    const Port *output = output_with(s, inner);
    const Dtype saved = output ? output->dtype : saved_dtype(s, inner);
    return same(saved.name, cast->dtype.name) && cost_of_saving(s, inner) != FLOW_UNLIMITED ? inner
                                                                                            : cast;
}

static int64_t cost_of_repeating(const Saver *s, const Value *value) {
    if (!s->is_forward[value->id] || s->is_unsaved[value->id] || !value->over) return 0;
    if (value->type != VALUE_DOT) /* even a short one may take a launch */
        return as_cost(elements(s, value->dims | value->over) * sizeof(float)) + BYTES_PER_TENSOR;
    if (outgrows_every_tensor(s, value)) return 0;
    const DimSet terms = arg_of(value, 0)->dims | arg_of(value, 1)->dims;
    return as_cost(elements(s, terms) / TERMS_PER_BYTE);
}

static bool *find_cheapest_cut(const Saver *s, Values roots) {
    Arena scratch = {0};
    const Network n = flow_network(&scratch, s->values.count);
    EACH (root, roots) flow_connect(&n, n.source, use_of(root->id), FLOW_UNLIMITED);
    EACH (value, s->values) {
        flow_connect(&n, use_of(value->id), making_of(value->id), cost_of_saving(s, value));
        flow_connect(&n, making_of(value->id), n.sink, cost_of_repeating(s, value));
        if (passes_between_matmuls(s, value)) /* a row kernel would read and write it */
            flow_connect(&n, making_of(earliest_form(s, value)->id), n.sink,
                         2 * cost_of_saving(s, value));
        EACH (arg, value->args)
            flow_connect(&n, making_of(value->id), use_of(arg->id), FLOW_UNLIMITED);
    }
    flow_saturate(&n);
    bool *is_cut = NEW(s->d->arena, bool, (size_t)s->values.count);
    EACH (value, s->values) is_cut[value->id] = flow_cuts(&n, value->id);
    arena_free(&scratch);
    return is_cut;
}

/* ---- Where rounding would do harm ---- */

/* It jumps, or it turns a small absolute error into a large relative one. */
static bool magnifies(const Saver *s, const Value *value) {
    if (value->type != VALUE_OP)
        return value->kind != KIND_FLOAT ||
               (value->type == VALUE_CAST && dtype_bits(value->dtype.id) < 16);
    if (is_op(value, OP_EXP)) /* that of a derivative such as dgelu only ever damps */
        return s->is_forward[value->id] || is_op(arg_of(value, 0), OP_SUB) ||
               arg_of(value, 0)->type == VALUE_CALL;
    return !op_info(value->op)->gradients || is_op(value, OP_MOD) || is_op(value, OP_EXP2) ||
           is_op(value, OP_SIN) || is_op(value, OP_COS);
}

static Need need_of_operand(const Saver *s, const Value *value, int place, Need need) {
    const bool meets_zero = value->args.count == 2 && is_number(arg_of(value, !place), 0);
    if (meets_zero && value->type == VALUE_OP && op_info(value->op)->typing == TYPING_COMPARE)
        return NEEDS_SIGN;
    if (magnifies(s, value)) return NEEDS_EXACTLY;
    if (need == NEEDS_ROUGHLY) return is_op(value, OP_DIV) && place ? NEEDS_SIGN : need;
    const bool keeps_sign = value->type == VALUE_OP
                                ? is_op(value, OP_MUL) || is_op(value, OP_DIV) ||
                                      is_op(value, OP_NEG) || is_op(value, OP_WHERE) || meets_zero
                                : !value->over;
    return keeps_sign ? need : NEEDS_EXACTLY;
}

/* Says whether the cut rounds a value that it must not, and then forbids that. */
static bool rounds_too_much(const Saver *s, Values roots, const bool *is_cut) {
    const bool *is_needed = find_needed(&s->d->pool, roots, is_cut);
    Need *needs = NEW(s->d->arena, Need, (size_t)s->values.count);
    bool is_harmed = false;
    for (int id = s->values.count - 1; id >= 0; id--) {
        const Value *value = s->values.items[id];
        if (!is_needed[id]) continue;
        if (needs[id] == NEEDS_EXACTLY) {
            is_harmed |= is_cut[id] && !s->must_be_exact[id];
            s->must_be_exact[id] = true;
        }
        for (int i = 0; i < value->args.count && !is_cut[id]; i++) {
            Need *need = &needs[arg_of(value, i)->id];
            *need = max_int(*need, need_of_operand(s, value, i, needs[id]));
        }
    }
    return is_harmed;
}

/* ---- The whole ---- */

static bool *find_forward(const Derivation *d) {
    Values stored = {0};
    EACH (output, d->source.outputs) {
        PUSH(d->arena, stored, output->value);
        EACH (place, output->places) PUSH(d->arena, stored, place);
    }
    return find_needed(&d->pool, stored, NULL);
}

Ports choose_saved(Derivation *d, Values roots) {
    const size_t count = (size_t)d->pool.values.count;
    const Saver s = {d,
                     d->pool.values,
                     find_forward(d),
                     NEW(d->arena, bool, count),
                     NEW(d->arena, bool, count),
                     NEW(d->arena, Dtype, count),
                     NEW(d->arena, bool, count),
                     NEW(d->arena, DimSet, count),
                     NEW(d->arena, bool, count)};
    EACH (value, d->unsaved) s.is_unsaved[value->id] = true;
    derive_facts(&s);
    const bool *is_cut;
    do is_cut = find_cheapest_cut(&s, roots);
    while (rounds_too_much(&s, roots, is_cut));

    const bool *is_needed = find_needed(&d->pool, roots, is_cut);
    Ports saved = {0};
    EACH (value, s.values) {
        if (!is_cut[value->id] || !is_needed[value->id]) continue;
        const Port *output = output_with(&s, value);
        Port port = {ROLE_SAVED, .dtype = saved_dtype(&s, value), .dims = value->order};
        if (output) port = *output;
        port.value = value;
        PUSH(d->arena, saved, arena_copy(d->arena, &port, sizeof port));
    }
    return saved;
}
