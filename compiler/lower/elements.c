/* The graph's arithmetic on one element, and how each dtype is stored. */
#include "lower/lowering.h"

/* ---- dtypes ---- */

static const struct {
    const char *type;
    const char *unpack; /* from storage to the kind that it computes in */
    const char *pack;   /* from two floats to two elements */
    const char *narrow; /* from that kind to storage */
} storage[EVT_DTYPE_COUNT] = {
    [EVT_F32] = {T_FLOAT},
    [EVT_TF32] = {T_FLOAT, .narrow = "to_tf32"},
    [EVT_F16] = {T_U16, "unpack_f16", "pack_f16"},
    [EVT_BF16] = {T_U16, "unpack_bf16", "pack_bf16"},
    [EVT_E4M3] = {T_U8, "unpack_e4m3", "pack_e4m3"},
    [EVT_E5M2] = {T_U8, "unpack_e5m2", "pack_e5m2"},
    [EVT_I8] = {"int8_t", .narrow = "saturate_i8"},
    [EVT_U8] = {T_U8, .narrow = "saturate_u8"},
    [EVT_I32] = {T_INT},
    [EVT_I64] = {T_I64, "saturate_i32"},
    [EVT_BOOL] = {T_U8},
};

const char *storage_type(evt_dtype dtype) {
    return storage[dtype].type;
}

const char *kind_type(Kind kind) {
    return kind == KIND_FLOAT ? T_FLOAT : kind == KIND_INT ? T_INT : T_BOOL;
}

Val load_global(Builder *b, evt_dtype dtype, Val pointer) {
    return with_type(apply(b, "EVT_LOAD", pointer), storage_type(dtype));
}

Val load_shared(Builder *b, evt_dtype dtype, Val address) {
    const char *type = storage_type(dtype);
    return with_type(apply(b, "EVT_LOAD_SHARED", outside(b, type, type), address), type);
}

void store_shared(Builder *b, evt_dtype dtype, Val address, Val stored) {
    DO(b, "EVT_STORE_SHARED", outside(b, storage_type(dtype), T_VOID), address, stored);
}

static Val is_nonzero(Builder *b, Val value) {
    return binary(C_NE, (Val){expr_of(b->arena, value), 0}, VAL(0));
}

Val decode(Builder *b, evt_dtype dtype, Val stored) {
    if (dtype == EVT_BOOL) return is_nonzero(b, stored);
    return storage[dtype].unpack ? apply(b, storage[dtype].unpack, stored)
                                 : cast(b, kind_type(dtype_kind(dtype)), stored);
}

Val encode_pair(Builder *b, evt_dtype dtype, Val low, Val high) {
    return apply(b, storage[dtype].pack, low, high);
}

Val encode(Builder *b, evt_dtype dtype, Kind kind, Val value) {
    if (storage[dtype].pack)
        return cast(b, storage[dtype].type, encode_pair(b, dtype, value, real(b, 0)));
    if (dtype == EVT_BOOL) return kind == KIND_BOOL ? value : is_nonzero(b, value);
    if (kind > dtype_kind(dtype))
        value = apply(b, dtype == EVT_I64 ? "to_i64" : "round_to_i32", value);
    return storage[dtype].narrow ? apply(b, storage[dtype].narrow, value) : value;
}

/* ---- Operations ---- */

/* A primitive where one is named, and otherwise the C operator. */
typedef struct {
    const char *noun; /* for a result that has no name in the source */
    Operator infix;
    const char *on_floats, *on_ints, *fast;
} Spelling;

static const Spelling spellings[OP_COUNT] = {
    [OP_ADD] = {"sum", C_ADD, .on_ints = "wrapping_add"},
    [OP_SUB] = {"difference", C_SUB, .on_ints = "wrapping_sub"},
    [OP_MUL] = {"scaled", C_MUL, .on_ints = "wrapping_mul"},
    [OP_DIV] = {"ratio", C_DIV, .fast = "div_approx"},
    [OP_NEG] = {"negated", C_NEG, .on_ints = "wrapping_neg"},
    [OP_EQ] = {"equal", C_EQ},
    [OP_NE] = {"unequal", C_NE},
    [OP_LT] = {"below", C_LT},
    [OP_LE] = {"at_most", C_LE},
    [OP_GT] = {"above", C_GT},
    [OP_GE] = {"at_least", C_GE},
    [OP_AND] = {"both", C_AND},
    [OP_OR] = {"either", C_OR},
    [OP_NOT] = {"opposite", C_NOT},
    [OP_WHERE] = {"chosen"},
    [OP_MAXIMUM] = {"larger", .on_floats = "max_nan", "max_i32"},
    [OP_MINIMUM] = {"smaller", .on_floats = "min_nan", "min_i32"},
    [OP_ABS] = {"magnitude", .on_floats = "fabsf", "wrapping_abs"},
    [OP_FLOOR] = {"whole", .on_floats = "floorf"},
    [OP_CEIL] = {"whole", .on_floats = "ceilf"},
    [OP_ROUND] = {"whole", .on_floats = "rintf"},
    [OP_SQRT] = {"root", .on_floats = "sqrtf", .fast = "sqrt_approx"},
    [OP_RSQRT] = {"inverse_root", .on_floats = "rsqrt_approx"},
    [OP_EXP] = {"power", .on_floats = "exp_f32"},
    [OP_EXP2] = {"power", .on_floats = "ex2_approx"},
    [OP_LOG] = {"logarithm", .on_floats = "log_f32"},
    [OP_LOG2] = {"logarithm", .on_floats = "lg2_approx"},
    [OP_POW] = {"power", .on_floats = "powf"},
    [OP_SIN] = {"sine", .on_floats = "sin_f32"},
    [OP_COS] = {"cosine", .on_floats = "cos_f32"},
    [OP_TANH] = {"squashed", .on_floats = "tanhf", .fast = "tanh_approx"},
    [OP_ERF] = {"squashed", .on_floats = "erff"},
    [OP_SIGMOID] = {"gate", .on_floats = "sigmoid_f32", .fast = "sigmoid_approx"},
    [OP_NORMAL_CDF] = {"gate", .on_floats = "normal_cdf_f32"},
};

static Val compute(const Lowering *l, const Node *node, const Val *args) {
    const Spelling *spelling = &spellings[node->op];
    const bool on_floats = node->args[node->arity - 1]->kind == KIND_FLOAT;
    const char *primitive = on_floats ? spelling->on_floats : spelling->on_ints;
    if (on_floats && l->graph->fast_math && spelling->fast) primitive = spelling->fast;
    if (primitive) return apply_named(l->b, primitive, args, node->arity);
    if (spelling->on_floats) return args[0]; /* an integer is whole already */
    if (node->op == OP_WHERE) return choose(l->b, args[0], args[1], args[2]);
    return node->arity == 1 ? unary(spelling->infix, args[0])
                            : binary(spelling->infix, args[0], args[1]);
}

/* ---- Nodes ---- */

enum { MAX_INLINE_DEPTH = 4 };

typedef struct {
    int uses, depth;
    bool only_stored; /* its one use is the store of the output that it is named after */
} Usage;

static Usage *count_uses(const Lowering *l) {
    Usage *usage = NEW(l->b->arena, Usage, (size_t)l->graph->nodes.count);
    EACH (node, l->graph->nodes) {
        for (int i = 0; i < node->arity; i++) {
            Usage *used = &usage[node->args[i]->id];
            used->only_stored = ++used->uses == 1 && node->type == NODE_STORE;
        }
    }
    return usage;
}

static Val node_value(const Lowering *l, const Node *node, const Val *args) {
    Builder *b = l->b;
    if (node->type == NODE_COMPUTE) return compute(l, node, args);
    if (node->type == NODE_WIDEN) return cast(b, kind_type(node->kind), args[0]);
    return decode(b, node->dtype, encode(b, node->dtype, node->args[0]->kind, args[0]));
}

static const char *name_for(const Node *node) {
    if (node->name || node->call) return node->name ? node->name : node->call;
    return node->type == NODE_COMPUTE ? spellings[node->op].noun : "converted";
}

/* A value gets a line of its own if the source named it, if it is used again, or if it has grown
 * too deep to read. */
static Val place_value(const Lowering *l, const Node *node, Val value, Usage *usage) {
    Usage *own = &usage[node->id];
    for (int i = 0; i < node->arity; i++)
        own->depth = max_int(own->depth, usage[node->args[i]->id].depth + 1);
    /* Compilers see through a cast, and would warn that `(int)flag < 0` is never true. */
    const bool hides_range = node->type != NODE_COMPUTE && node->kind == KIND_INT;
    if (own->only_stored ||
        (own->uses == 1 && !node->name && !hides_range && own->depth < MAX_INLINE_DEPTH))
        return value;
    own->depth = 0;
    return let_typed(l->b, kind_type(node->kind), name_for(node), value);
}

static Val leaf_value(const Lowering *l, const Node *node, Val given) {
    if (node->type == NODE_SIZE) return cast(l->b, T_INT, param(l, l->sizes[node->dim->index]));
    if (node->type != NODE_CONSTANT) return given;
    return node->kind == KIND_FLOAT ? real(l->b, (float)node->value) : VAL((int64_t)node->value);
}

void compute_nodes(const Lowering *l, Val *values) {
    Builder *b = l->b;
    Usage *usage = count_uses(l);
    int quoted = -1;
    EACH (node, l->graph->nodes) {
        if (node->arity == 0 || node->type == NODE_PRODUCT) {
            values[node->id] = leaf_value(l, node, values[node->id]);
            continue;
        }
        if (node->statement.begin != quoted)
            comment(b, "%s", source_quote(b->arena, l->source, node->statement));
        quoted = node->statement.begin;
        Val args[MAX_ARITY] = {0};
        for (int i = 0; i < node->arity; i++) args[i] = values[node->args[i]->id];
        if (node->type == NODE_STORE)
            assign(b, values[node->id], args[0]);
        else
            values[node->id] = place_value(l, node, node_value(l, node, args), usage);
    }
}
