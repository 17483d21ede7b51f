/* From the syntax of a checked kernel, or of a derivative's rule, to values. */
#include "grad/derivation.h"

typedef struct {
    Library *library;
    Pool *pool;
    Map names;       /* the kernel's, or the parameters of a fn */
    DimSet stored;   /* the dimensions of the kernel's outputs */
    bool in_prelude; /* so the file's items cannot be seen */
    bool simplifies; /* as a rule does, but for the calls in it */
} Reader;

static Value *read_term(Reader *r, const Term *term);

static const Item *find_item(const Reader *r, const char *name) {
    const Item *own = r->in_prelude ? NULL : map_get(&r->library->file, name);
    return own ? own : map_get(&r->library->prelude, name);
}

static const Dim *read_label(const Reader *r, const Term *arg) {
    return ((const Value *)map_get(&r->names, arg->label.text))->dim;
}

static Values read_terms(Reader *r, Terms terms) {
    const Values values = {NEW(r->pool->arena, Value *, (size_t)terms.count), terms.count};
    for (int i = 0; i < terms.count; i++) values.items[i] = read_term(r, terms.items[i]);
    return values;
}

/* ---- Items ---- */

static Reader reader_of(const Reader *caller, const Item *item, Values args) {
    Reader r = *caller;
    r.names = (Map){.arena = r.pool->arena};
    r.in_prelude = item == map_get(&r.library->prelude, item->name.text);
    for (int i = 0; i < args.count; i++)
        map_put(&r.names, item->parameters.items[i]->name.text, args.items[i]);
    return r;
}

/* An item is read once for the same arguments, so that nested calls take linear time. */
static Value *read_item(const Reader *caller, const Item *item, Values args) {
    Text key = {.arena = caller->pool->arena};
    append(&key, "%p", (const void *)item);
    EACH (arg, args) append(&key, " %d", arg->id);
    Value *value = map_get(&caller->pool->interned, text_string(&key));
    if (value) return value;
    Reader r = reader_of(caller, item, args);
    r.simplifies = false;
    value = read_term(&r, item->value);
    map_put(&r.pool->interned, text_string(&key), value);
    return value;
}

Kind declared_kind(Library *library, const Item *item) {
    Arena *arena = library->diags->arena;
    Pool pool = {arena, .interned = {.arena = arena}};
    return read_item(&(Reader){library, &pool}, item, (Values){0})->kind;
}

static Value *read_name(Reader *r, const char *name) {
    Value *value = map_get(&r->names, name);
    if (value) return value;
    const Item *item = find_item(r, name);
    if (!item) return value_literal(r->pool, name);
    const char *define = defined_as(r->library, name);
    Kind kind = read_item(r, item, (Values){0})->kind;
    if (define) kind = max_int(kind, value_literal(r->pool, define)->kind);
    return new_value(r->pool,
                     (Value){VALUE_LITERAL, .word = item_name(r->library, name), .kind = kind});
}

/* No program can call the prelude's own functions, so they only lend their names. */
static Value *read_function(Reader *r, const Item *item, Values args) {
    const char *name = item->name.text;
    Value *body = read_item(r, item, args);
    const bool in_prelude = item == map_get(&r->library->prelude, name);
    if (in_prelude && name[0] == '_') {
        if (!body->hint) body->hint = name + 1;
        return body;
    }
    return new_value(r->pool,
                     (Value){VALUE_CALL, .word = in_prelude ? name : item_name(r->library, name),
                             .args = value_list(r->pool, body, NULL, NULL), .written = args,
                             .prelude_fn = in_prelude ? item : NULL});
}

/* ---- Built-in forms ---- */

static Value *read_op(Reader *r, Op op, Values args) {
    if (!r->simplifies) return new_value(r->pool, (Value){VALUE_OP, op, .args = args});
    return simple_op(r->pool, op, args.items[0], args.count > 1 ? args.items[1] : NULL,
                     args.count > 2 ? args.items[2] : NULL);
}

/* After the operands come the dimensions to sum over, and then any groups. */
static Value *read_reduction(Reader *r, const Term *term, Values args) {
    const bool is_dot = same(term->word.text, "dot") || same(term->word.text, "@");
    Value *first = args.items[0], *second = is_dot ? args.items[1] : NULL;
    Value sum = {is_dot ? VALUE_DOT : VALUE_REDUCE, .word = is_dot ? NULL : term->word.text,
                 .args = value_list(r->pool, first, second, NULL)};
    if (LAST(term->args)->label.text) {
        sum.dim = read_label(r, LAST(term->args));
        PUSH(r->pool->arena, sum.args, LAST(args));
        args.count--;
    }
    for (int i = 1 + is_dot; i < args.count; i++) sum.over |= dim_bit(args.items[i]->dim);
    if (second && !sum.over)
        sum.over =
            inferred_sum(first->dims & second->dims, first->plain & second->plain, r->stored);
    if (r->simplifies && reduces_by(&sum, "sum")) return simple_sum(r->pool, first, sum.over);
    if (r->simplifies && reduces_by(&sum, "mean")) return simple_mean(r->pool, first, sum.over);
    return new_value(r->pool, sum);
}

/* argtop(v, E, A) and segment(ends, M) trade a dimension for their last. uniform gains them all. */
static Value *read_opaque(Reader *r, const char *name, Values args) {
    const bool draws = same(name, "uniform");
    Value opaque = {VALUE_OPAQUE, .word = name, .args = args,
                    .kind = draws ? KIND_FLOAT : KIND_INT};
    if (!draws) opaque.over = args.count > 2 ? dim_bit(args.items[1]->dim) : args.items[0]->dims;
    for (int i = draws ? 1 : args.count - 1; i < args.count; i++)
        PUSH(r->pool->arena, opaque.order, args.items[i]->dim);
    return new_value(r->pool, opaque);
}

static Value *read_call(Reader *r, const Term *call) {
    const char *name = call->word.text;
    const Values args = read_terms(r, call->args);
    const Item *item = find_item(r, name);
    if (item && item->type == ITEM_FN) return read_function(r, item, args);
    Op op;
    Dtype dtype = {.name = name};
    if (item ? find_dtype(r->library, name, &dtype) : dtype_find(name, &dtype.id)) {
        if (same(dtype.name, "f32") && args.items[0]->kind == KIND_FLOAT) return args.items[0];
        return new_value(r->pool, (Value){VALUE_CAST, .dtype = dtype, .args = args});
    }
    if (op_find(name, args.count, &op)) return read_op(r, op, args);
    if (same(name, "index")) return value_index(r->pool, args.items[0]->dim);
    if (same(name, "stack"))
        return new_value(r->pool, (Value){VALUE_STACK, .dim = args.items[0]->dim,
                                          .args = {args.items + 1, args.count - 1}});
    if (same(name, "argtop") || same(name, "segment") || same(name, "uniform"))
        return read_opaque(r, name, args);
    return read_reduction(r, call, args);
}

/* Of an operand, w[E=e][P=0] becomes w[P=0][E=e]. Only an outermost gather's gradient is a grouped
 * matmul. */
static Value *new_pick(Pool *pool, Value *value, const Dim *dim, Value *index) {
    if (!index->dims && value->dtype.name && value->type == VALUE_PICK && value->dim != dim) {
        Value *rows = arg_of(value, 1);
        if (rows->dims && !(rows->dims & dim_bit(dim)))
            return new_pick(pool, new_pick(pool, arg_of(value, 0), dim, index), value->dim, rows);
    }
    return new_value(pool,
                     (Value){VALUE_PICK, .dim = dim, .args = value_list(pool, value, index, NULL)});
}

static Value *read_pick(Reader *r, const Term *term) {
    Value *value = read_term(r, term->args.items[0]);
    for (int i = 1; i < term->args.count; i++) {
        const Term *place = term->args.items[i];
        value = new_pick(r->pool, value, read_label(r, place), read_term(r, place));
    }
    return value;
}

static Value *read_term(Reader *r, const Term *term) {
    Op op;
    switch (term->type) {
    case TERM_INTEGER:
    case TERM_FLOAT: return value_literal(r->pool, term->word.text);
    case TERM_NAME: return read_name(r, term->word.text);
    case TERM_CALL: return read_call(r, term);
    case TERM_PICK: return read_pick(r, term);
    case TERM_MEMBER: return read_term(r, term->args.items[0]); /* `.T` changes nothing */
    case TERM_OPERATOR:
        if (op_find(term->word.text, term->args.count, &op))
            return read_op(r, op, read_terms(r, term->args));
        return read_reduction(r, term, read_terms(r, term->args));
    case TERM_STRING:
    case TERM_METHOD:
    case TERM_LIST:
    case TERM_SLICE: break;
    }
    BUG("the checker let a foreign term through");
}

/* ---- Rules ---- */

static const Item *find_rule(const Derivation *d, const Value *result, int place) {
    if (result->type == VALUE_CALL && !result->prelude_fn) return NULL;
    return map_get(&d->library->prelude,
                   result->type == VALUE_OP
                       ? format(d->arena, "_d_%s", op_info(result->op)->mnemonic)
                       : format(d->arena, "_d_%s_%s", result->word,
                                result->prelude_fn->parameters.items[place]->name.text));
}

bool states_gradient(const Derivation *d, const Value *call, int place) {
    return find_rule(d, call, place);
}

Value *stated_gradient(Derivation *d, Value *result, int place, Value *gradient) {
    const Item *rule = find_rule(d, result, place);
    if (!rule) return NULL;
    Values args = result->type == VALUE_OP ? result->args : result->written;
    args.capacity = args.count;
    PUSH(d->arena, args, result);
    PUSH(d->arena, args, gradient);
    Reader r = reader_of(&(Reader){d->library, &d->pool, .simplifies = true}, rule, args);
    return read_term(&r, result->type == VALUE_OP ? rule->value->args.items[place] : rule->value);
}

/* ---- The kernel ---- */

static Port *read_parameter(Reader *r, const Tensor *tensor) {
    Arena *arena = r->pool->arena;
    const char *constant = tensor->dtype_constant;
    Port *port = MAKE(
        arena, Port, tensor->use == EVT_OUTPUT ? ROLE_OUTPUT : ROLE_INPUT, tensor->name,
        tensor->name,
        {tensor->dtype, constant ? item_name(r->library, constant) : dtype_name(tensor->dtype)},
        .tensor = tensor);
    Value input = {VALUE_INPUT, .word = tensor->name, .dtype = port->dtype,
                   .is_sparse = tensor->sparse};
    for (int i = 0; i < tensor->rank; i++) {
        PUSH(arena, port->dims, tensor->dims[i]);
        PUSH(arena, input.order, dim_at_depth(tensor, tensor->rank - 1 - i));
    }
    if (port->role == ROLE_OUTPUT)
        r->stored |= tensor_dims(tensor);
    else
        map_put(&r->names, tensor->name, port->value = new_value(r->pool, input));
    return port;
}

static void read_assignment(Reader *r, const Statement *statement, Ports outputs) {
    Value *value = read_term(r, statement->value);
    const char *name = statement->name.text;
    EACH (output, outputs) {
        if (!same(output->name, name)) continue;
        output->value = value;
        output->places = read_terms(r, statement->terms);
        EACH (place, statement->terms)
            PUSH(r->pool->arena, output->scattered, read_label(r, place));
    }
    if (!value->name && value->args.count && !statement->terms.count) value->name = name;
    map_put(&r->names, name, value);
}

void read_kernel(Derivation *d) {
    Reader r = {d->library, &d->pool, {.arena = d->arena}};
    EACH (dim, d->pool.graph->dims) map_put(&r.names, dim->name, value_size(r.pool, dim));
    EACH (tensor, d->pool.graph->tensors) {
        Port *port = read_parameter(&r, tensor);
        Ports *side = port->role == ROLE_OUTPUT ? &d->source.outputs : &d->source.inputs;
        PUSH(d->arena, *side, port);
    }
    EACH (statement, d->item->body)
        if (statement->type == STATEMENT_ASSIGN) read_assignment(&r, statement, d->source.outputs);
    d->forward_count = d->pool.values.count;
}
