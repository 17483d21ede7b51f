/* Prints values as statements, and ports as a signature. */
#include "grad/derivation.h"

#include <inttypes.h>

enum { LINE_WIDTH = 100, LONGEST_EXPRESSION = 76, LONGEST_REPEATED = 16 };

typedef enum {
    BINDS_OR = 1,
    BINDS_AND,
    BINDS_NOT,
    BINDS_COMPARISON,
    BINDS_BIT_OR,
    BINDS_XOR,
    BINDS_BIT_AND,
    BINDS_SHIFT,
    BINDS_SUM,
    BINDS_PRODUCT,
    BINDS_NEGATION,
    BINDS_MATMUL,
    BINDS_ATOM,
} Binding;

/* The arrays go by Value.id. */
typedef struct {
    Derivation *d;
    const Signature *signature;
    Body body;
    Text text;
    bool *is_given; /* as an input */
    bool *is_call;  /* it is printed as one, rather than as its body */
    int *users;
    Binding *bindings;
} Printer;

/* ---- What is printed ---- */

/* A call would compute again whatever within it is given, and would need all its arguments. */
static bool can_call(const Printer *p, const Value *call) {
    Arena scratch = {0};
    bool *is_within = NEW(&scratch, bool, (size_t)call->id), can = true;
    bool *is_argument = NEW(&scratch, bool, (size_t)call->id);
    EACH (arg, call->written) is_argument[arg->id] = true;
    is_within[arg_of(call, 0)->id] = true;
    for (int id = call->id - 1; id >= 0; id--) {
        const Value *value = p->d->pool.values.items[id];
        if (is_argument[id]) {
            can &= is_within[id] || (!value->args.count && value->type != VALUE_INPUT);
        } else if (is_within[id]) {
            can &= !p->is_given[id];
            EACH (arg, value->args) is_within[arg->id] = true;
        }
    }
    arena_free(&scratch);
    return can;
}

static Values operands_of(const Printer *p, const Value *value) {
    return p->is_given[value->id]  ? (Values){0}
           : p->is_call[value->id] ? value->written
                                   : value->args;
}

static void count_uses(Printer *p) {
    EACH (output, p->signature->outputs) {
        p->users[output->value->id]++;
        EACH (place, output->places) p->users[place->id]++;
    }
    for (int id = p->d->pool.values.count - 1; id >= 0; id--) {
        const Value *value = p->d->pool.values.items[id];
        if (!p->users[id]) continue;
        p->is_call[id] = value->type == VALUE_CALL && can_call(p, value);
        const Values operands = operands_of(p, value);
        EACH (operand, operands) p->users[operand->id]++;
    }
}

/* ---- Expressions ---- */

static Binding binding_of(Op op) {
    static const Binding bindings[OP_COUNT] = {[OP_OR] = BINDS_OR,
                                               [OP_AND] = BINDS_AND,
                                               [OP_NOT] = BINDS_NOT,
                                               [OP_BIT_OR] = BINDS_BIT_OR,
                                               [OP_BIT_XOR] = BINDS_XOR,
                                               [OP_BIT_AND] = BINDS_BIT_AND,
                                               [OP_SHIFT_LEFT] = BINDS_SHIFT,
                                               [OP_SHIFT_RIGHT] = BINDS_SHIFT,
                                               [OP_ADD] = BINDS_SUM,
                                               [OP_SUB] = BINDS_SUM,
                                               [OP_NEG] = BINDS_NEGATION};
    if (op_info(op)->typing == TYPING_COMPARE) return BINDS_COMPARISON;
    return bindings[op] ? bindings[op] : BINDS_PRODUCT;
}

static const char *text_of(const Printer *p, const Value *value, Binding least) {
    const char *text = p->body.texts[value->id];
    return p->bindings[value->id] < least ? format(p->d->arena, "(%s)", text) : text;
}

/* `a * x @ w` is right, but is easily misread. */
static const char *infix_text(const Printer *p, const Value *value, const char *sign,
                              Binding binding) {
    const Value *left = arg_of(value, 0), *right = arg_of(value, 1);
    const bool misleads = binding == BINDS_PRODUCT && p->bindings[right->id] == BINDS_MATMUL;
    p->bindings[value->id] = binding;
    return format(p->d->arena, "%s %s %s",
                  text_of(p, left, binding + (binding == BINDS_COMPARISON)), sign,
                  text_of(p, right, misleads ? BINDS_ATOM : binding + 1));
}

static void append_dims(Text *text, const Printer *p, DimSet dims) {
    EACH (dim, p->d->pool.graph->dims)
        if (dims & dim_bit(dim)) append(text, ", %s", dim->name);
}

/* The checker wants a dimension that both operands have before one that only the groups do. */
static const char *call_text(const Printer *p, const Value *value, const char *name) {
    Text text = {.arena = p->d->arena};
    const Values operands = operands_of(p, value);
    const Value *groups = groups_of(value);
    if (value->type == VALUE_STACK) append(&text, ", %s", value->dim->name);
    for (int i = 0; i < operands.count - (groups != NULL); i++)
        append(&text, ", %s", text_of(p, operands.items[i], 0));
    if (value->type == VALUE_DOT || value->type == VALUE_REDUCE) {
        const DimSet shared =
            arg_of(value, 0)->dims & arg_of(value, value->type == VALUE_DOT)->dims;
        append_dims(&text, p, value->over & shared);
        append_dims(&text, p, value->over & ~shared);
    }
    if (groups) append(&text, ", %s=%s", value->dim->name, text_of(p, groups, 0));
    return format(p->d->arena, "%s(%s)", name, text.length ? text_string(&text) + 2 : "");
}

static const char *op_text(const Printer *p, const Value *value) {
    const char *name = op_info(value->op)->name;
    if (!op_is_operator(value->op)) return call_text(p, value, name);
    const Binding binding = binding_of(value->op);
    if (value->args.count == 2) return infix_text(p, value, name, binding);
    p->bindings[value->id] = binding;
    return format(p->d->arena, value->op == OP_NOT ? "%s %s" : "%s%s", name,
                  text_of(p, arg_of(value, 0), binding + 1));
}

/* `@` goes by what an index brought in, which a saved value no longer shows. So it is printed only
 * where the operands share one dimension, or where one of them is an input's own gather. */
static const char *dot_text(const Printer *p, const Value *dot) {
    const Value *a = arg_of(dot, 0), *b = arg_of(dot, 1);
    if (!dot->over) return infix_text(p, dot, "*", BINDS_PRODUCT);
    const bool picks_input = b->type == VALUE_PICK && !p->is_given[b->id] &&
                             arg_of(b, 0)->type == VALUE_INPUT && !(dot->over & ~a->plain);
    const DimSet choices = a->dims & (picks_input ? b->plain : b->dims);
    if (!dot->dim && dim_count(choices) == 1 && choices == dot->over)
        return infix_text(p, dot, "@", BINDS_MATMUL);
    return call_text(p, dot, "dot");
}

static const char *expression_text(const Printer *p, const Value *value) {
    p->bindings[value->id] = BINDS_ATOM;
    switch (value->type) {
    case VALUE_LITERAL:
    case VALUE_INPUT: return value->word;
    case VALUE_SIZE: return value->dim->name;
    case VALUE_INDEX: return format(p->d->arena, "index(%s)", value->dim->name);
    case VALUE_OP: return op_text(p, value);
    case VALUE_CAST: return call_text(p, value, value->dtype.name);
    case VALUE_DOT: return dot_text(p, value);
    case VALUE_STACK: return call_text(p, value, "stack");
    case VALUE_PICK:
        return format(p->d->arena, "%s[%s=%s]", text_of(p, arg_of(value, 0), BINDS_ATOM),
                      value->dim->name, text_of(p, arg_of(value, 1), 0));
    case VALUE_CALL:
        if (p->is_call[value->id]) break;
        p->bindings[value->id] = p->bindings[arg_of(value, 0)->id];
        return p->body.texts[arg_of(value, 0)->id];
    case VALUE_REDUCE:
    case VALUE_OPAQUE: break;
    }
    return call_text(p, value, value->word);
}

/* ---- Statements ---- */

static void assign(Printer *p, Value *value, const char *name) {
    append(&p->text, "  %s = %s\n", name, p->body.texts[value->id]);
    p->body.texts[value->id] = name;
    p->bindings[value->id] = BINDS_ATOM;
    PUSH(p->d->arena, p->body.named, value);
}

static void assign_anew(Printer *p, Value *value) {
    if (!value->name) value->name = fresh_name(p->d, wished_name_for(p->d, value));
    assign(p, value, value->name);
}

/* Gives the longest operands statements of their own, until the expression fits a line. */
static void print_expression(Printer *p, const Value *value) {
    const Values operands = operands_of(p, value);
    while (strlen(p->body.texts[value->id] = expression_text(p, value)) > LONGEST_EXPRESSION) {
        Value *longest = NULL;
        size_t length = LONGEST_REPEATED;
        EACH (operand, operands) {
            const char *text = p->body.texts[operand->id];
            if (text[name_length(text)] && strlen(text) > length)
                length = strlen(p->body.texts[(longest = operand)->id]);
        }
        if (!longest) return;
        assign_anew(p, longest);
    }
}

static bool is_port_name(const Printer *p, const char *name) {
    EACH (port, p->signature->inputs)
        if (same(port->name, name)) return true;
    EACH (port, p->signature->outputs)
        if (same(port->name, name)) return true;
    return false;
}

static void print_value(Printer *p, Value *value) {
    if (!p->is_given[value->id]) print_expression(p, value);
    bool is_stored = false;
    EACH (output, p->signature->outputs) {
        if (output->value != value || output->places.count) continue;
        if (is_stored || p->is_given[value->id] || !value->args.count)
            append(&p->text, "  %s = %s\n", output->name, p->body.texts[value->id]);
        else
            assign(p, value, output->name);
        is_stored = true;
    }
    if (is_stored || p->is_given[value->id] || !value->args.count) return;
    if (value->name && is_port_name(p, value->name)) value->name = NULL;
    const char *text = p->body.texts[value->id];
    if (value->name ||
        (p->users[value->id] > 1 && (strlen(text) > LONGEST_REPEATED || value->over ||
                                     value->hint || value->type == VALUE_CAST)))
        assign_anew(p, value);
}

static void print_scatter(Printer *p, const Port *output) {
    append(&p->text, "  %s", output->name);
    for (int i = 0; i < output->places.count; i++)
        append(&p->text, "%s%s=%s", i ? ", " : "[", output->scattered.items[i]->name,
               text_of(p, output->places.items[i], 0));
    append(&p->text, "] = %s\n", text_of(p, output->value, 0));
}

/* A gradient that serves only as an operand is written `dh = bf16(...)`. */
static void move_name_to_cast(const Printer *p, Value *cast) {
    Value *inner = arg_of(cast, 0);
    if (cast->name || inner->id < p->d->forward_count || p->users[inner->id] > 1) return;
    cast->name = inner->name;
    inner->name = NULL;
}

/* What was saved in 16 bits is its own cast to those, too. */
static void take_input(Printer *p, const Port *input) {
    EACH (value, p->d->pool.values) {
        if (value != input->value && (input->role == ROLE_INPUT || !is_cast_to(value, input)))
            continue;
        p->is_given[value->id] = true;
        p->body.texts[value->id] = input->name;
        p->bindings[value->id] = BINDS_ATOM;
    }
}

Body print_body(Derivation *d, const Signature *signature) {
    const size_t count = (size_t)d->pool.values.count;
    Printer printer = {d,
                       signature,
                       {.texts = NEW(d->arena, const char *, count)},
                       {.arena = d->arena},
                       NEW(d->arena, bool, count),
                       NEW(d->arena, bool, count),
                       NEW(d->arena, int, count),
                       NEW(d->arena, Binding, count)},
            *p = &printer;
    EACH (input, signature->inputs)
        if (input->value) take_input(p, input);
    count_uses(p);
    EACH (value, d->pool.values)
        if (p->users[value->id] && value->type == VALUE_CAST) move_name_to_cast(p, value);
    EACH (value, d->pool.values) {
        if (!p->users[value->id]) continue;
        print_value(p, value);
        p->body.dims |= value->dims | (value->type == VALUE_SIZE ? dim_bit(value->dim) : 0);
    }
    EACH (output, signature->outputs)
        if (output->places.count) print_scatter(p, output);
    p->body.text = text_string(&p->text);
    return p->body;
}

/* ---- Signatures ---- */

static const Term *declared_size(Parameters parameters, const Dim *dim) {
    EACH (parameter, parameters)
        EACH (binder, parameter->dims)
            if (binder->value && same(binder->name.text, dim->name)) return binder->value;
    return NULL;
}

/* A const of the dimension's name fixes it with no further word. */
static const char *size_text(const Derivation *d, const Dim *dim) {
    if (dim->fixed == SIZE_AT_RUN_TIME) return "";
    if (dim->stands_for || defined_as(d->library, dim->name))
        return format(d->arena, "=%" PRId64, dim->fixed);
    const Term *size = declared_size(d->item->inputs, dim);
    if (!size) size = declared_size(d->item->outputs, dim);
    return size ? format(d->arena, "=%s", copied_text(d->library, size->span)) : "";
}

static const char *port_text(const Derivation *d, const Port *port, bool is_input, DimSet *seen) {
    Text text = {.arena = d->arena};
    append(&text, "%s: %s", port->name, port->dtype.name);
    if (is_input && port->tensor && port->tensor->by_value) return text_string(&text);
    append(&text, "[");
    for (int i = 0; i < port->dims.count; i++) {
        const Dim *dim = port->dims.items[i];
        append(&text, "%s%s%s", i ? ", " : "", dim->name,
               *seen & dim_bit(dim) ? "" : size_text(d, dim));
        *seen |= dim_bit(dim);
    }
    append(&text, "]");
    if (!port->tensor) return text_string(&text);
    const int place = port->tensor->index, inputs = d->item->inputs.count;
    const Parameter *parameter =
        place < inputs ? d->item->inputs.items[place] : d->item->outputs.items[place - inputs];
    EACH (attribute, parameter->attributes)
        append(&text, " %s", copied_text(d->library, attribute->span));
    return text_string(&text);
}

static int column_of(const Text *text) {
    const char *whole = text_string(text), *line = strrchr(whole, '\n');
    return (int)strlen(line ? line + 1 : whole);
}

static void append_ports(Text *text, Strings ports) {
    const int indent = column_of(text);
    for (int i = 0; i < ports.count; i++) {
        if (i && column_of(text) + (int)strlen(ports.items[i]) + 5 > LINE_WIDTH)
            append(text, ",\n%*s", indent, "");
        else if (i)
            append(text, ", ");
        append(text, "%s", ports.items[i]);
    }
}

const char *print_signature(const Derivation *d, const Signature *signature) {
    Strings inputs = {0}, outputs = {0};
    DimSet seen = 0;
    int length = 6;
    EACH (port, signature->inputs) PUSH(d->arena, inputs, port_text(d, port, true, &seen));
    EACH (port, signature->outputs) PUSH(d->arena, outputs, port_text(d, port, false, &seen));
    EACH (output, outputs) length += (int)strlen(output) + 2;
    Text text = {.arena = d->arena};
    append(&text, "kernel %s(", signature->name);
    append_ports(&text, inputs);
    append(&text, column_of(&text) + length + 1 > LINE_WIDTH ? ")\n    -> (" : ") -> (");
    append_ports(&text, outputs);
    append(&text, ")");
    return text_string(&text);
}

const char *print_comment(Arena *arena, const char *text) {
    Text lines = {.arena = arena};
    append(&lines, "#");
    while (*text) {
        const int length = (int)strcspn(text, " ");
        if (column_of(&lines) + 1 + length > LINE_WIDTH) append(&lines, "\n#");
        append(&lines, " %.*s", length, text);
        text += length + (text[length] == ' ');
    }
    append(&lines, "\n");
    return text_string(&lines);
}
