/* Names for what the source did not name. */
#include "grad/derivation.h"

static bool take(Derivation *d, const char *name) {
    const bool is_free = !map_get(&d->taken, name) && !is_spoken_for(d->library, name);
    if (is_free) map_put(&d->taken, name, d);
    return is_free;
}

void reserve_names(Derivation *d) {
    EACH (dim, d->pool.graph->dims) map_put(&d->taken, dim->name, d);
    EACH (tensor, d->pool.graph->tensors) map_put(&d->taken, tensor->name, d);
    EACH (statement, d->item->body)
        if (statement->type == STATEMENT_ASSIGN) map_put(&d->taken, statement->name.text, d);
}

const char *fresh_name(Derivation *d, const char *wish) {
    const char last = wish[strlen(wish) - 1], *name = wish;
    for (int number = 2; !take(d, name); number++)
        name = format(d->arena, last >= '0' && last <= '9' ? "%s_%d" : "%s%d", wish, number);
    return name;
}

static const char *claim_with_underscores(Derivation *d, const char *name) {
    while (!take(d, name)) name = format(d->arena, "%s_", name);
    return name;
}

const char *fresh_gradient_name(Derivation *d, const char *of) {
    return claim_with_underscores(d, format(d->arena, "d%s", of));
}

const Dim *alias_of(Derivation *d, const Dim *dim) {
    Graph *graph = d->pool.graph;
    EACH (other, graph->dims)
        if (other->stands_for == dim) return other;
    if (graph->dims.count == MAX_DIMS) {
        diag_error(d->library->diags, dim->span,
                   "the gradient needs a second name for %s, but a kernel may have at most %d "
                   "dimensions",
                   dim->name, MAX_DIMS);
        return dim;
    }
    graph->dims.capacity = graph->dims.count; /* the checked graph shares the list */
    PUSH(d->arena, graph->dims,
         MAKE(d->arena, Dim, fresh_name(d, dim->name), dim->span, graph->dims.count,
              .fixed = dim->fixed, .stands_for = dim));
    return LAST(graph->dims);
}

/* ---- Names that hide a function ---- */

/* The function or constant that the value is written with, or NULL. */
static const char *word_of(const Value *value) {
    switch (value->type) {
    case VALUE_INDEX: return "index";
    case VALUE_OP: return op_info(value->op)->name;
    case VALUE_CAST: return value->dtype.name;
    case VALUE_DOT: return "dot";
    case VALUE_STACK: return "stack";
    case VALUE_LITERAL:
    case VALUE_CALL:
    case VALUE_REDUCE:
    case VALUE_OPAQUE: return value->word;
    case VALUE_SIZE:
    case VALUE_INPUT:
    case VALUE_PICK: break;
    }
    return NULL;
}

/* `words` has each that is in use. It comes to hold the new name of what hides one. */
static const char *unhidden(Derivation *d, Map *words, const char *name) {
    if (!name || !map_get(words, name)) return name;
    if (map_get(words, name) == d)
        map_put(words, name, format(d->arena, "%s", claim_with_underscores(d, name)));
    return map_get(words, name);
}

void unhide_functions(Derivation *d) {
    Map words = {.arena = d->arena};
    EACH (value, d->pool.values)
        if (word_of(value)) map_put(&words, word_of(value), d);
    EACH (port, d->source.inputs) port->name = unhidden(d, &words, port->name);
    EACH (port, d->source.outputs) port->name = unhidden(d, &words, port->name);
    EACH (value, d->pool.values) value->name = unhidden(d, &words, value->name);
}

/* ---- Wishes ---- */

static bool comes_of_a_product(const Value *value) {
    while (value && value->type != VALUE_DOT) {
        const Value *from = NULL;
        EACH (arg, value->args)
            if (!from && arg->args.count && !(value->dims & ~arg->dims)) from = arg;
        value = value->over ? NULL : from;
    }
    return value;
}

/* The input that the forward pass multiplies an operand by, or NULL. */
static const Value *weights_for(const Derivation *d, const Value *operand) {
    EACH (dot, d->pool.values)
        for (int side = 0; side < 2 && dot->type == VALUE_DOT && dot->id < d->forward_count;
             side++) {
            const Value *other = arg_of(dot, !side);
            while (other->type == VALUE_PICK) other = arg_of(other, 0);
            if (arg_of(dot, side) == operand && other->type == VALUE_INPUT) return other;
        }
    return NULL;
}

static const char *cast_name(const Derivation *d, const Value *cast) {
    const Value *inner = arg_of(cast, 0);
    const bool has_word = inner->type == VALUE_INPUT || inner->type == VALUE_CALL;
    const char *name = inner->name ? inner->name : has_word ? inner->word : NULL;
    if (name) return format(d->arena, "%s_%s", name, cast->dtype.name);
    if (inner->hint) return inner->hint;
    const Value *weights = comes_of_a_product(cast) ? weights_for(d, cast) : NULL;
    return weights ? format(d->arena, "%s_input", weights->word) : "operand";
}

const char *wished_name_for(const Derivation *d, const Value *value) {
    static const char *const results[][2] = {
        {"sum", "total"},     {"mean", "average"},   {"max", "top"},     {"min", "bottom"},
        {"logsumexp", "lse"}, {"argmax", "best"},    {"argmin", "best"}, {"argtop", "best"},
        {"segment", "group"}, {"uniform", "draw"},   {"softmax", "p"},   {"log_softmax", "log_p"},
        {"rms_norm", "unit"}, {"layer_norm", "unit"}};
    if (value->hint) return value->hint;
    if (value->type == VALUE_CAST) return cast_name(d, value);
    if (is_op(value, OP_LOG) && arg_of(value, 0)->hint)
        return format(d->arena, "log_%s", arg_of(value, 0)->hint);
    if (is_op(value, OP_DIV) && is_number(arg_of(value, 0), 1) && arg_of(value, 1)->hint)
        return format(d->arena, "inverse_%s", arg_of(value, 1)->hint);
    for (int i = 0; i < COUNT(results) && value->word; i++)
        if (same(value->word, results[i][0])) return results[i][1];
    if (is_op(value, OP_RSQRT)) return "rstd";
    if (value->kind != KIND_FLOAT) return value->kind == KIND_BOOL ? "mask" : "n";
    return value->id < d->forward_count && comes_of_a_product(value) ? "z" : "t";
}

static bool is_output(const Derivation *d, const Value *value) {
    EACH (output, d->source.outputs)
        if (value->name && same(output->name, value->name)) return true;
    return false;
}

/* An output's name with a `d` is a parameter, which has only what comes from outside. */
void name_gradients(Derivation *d) {
    for (int id = d->forward_count - 1; id >= 0; id--) {
        const Value *value = d->pool.values.items[id];
        Value *gradient = d->gradients[id];
        if (!gradient || gradient->name || !gradient->args.count || !value->args.count) continue;
        if (value->name)
            gradient->name = fresh_name(
                d, format(d->arena, is_output(d, value) ? "d%s_total" : "d%s", value->name));
        else if (!gradient->hint)
            gradient->hint = format(d->arena, "d%s", wished_name_for(d, value));
    }
}
