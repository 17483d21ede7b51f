/* Derives a kernel's forward and backward kernels, and settles their parameters. */
#include "grad/derivation.h"
#include "passes/passes.h"

/* ---- Which tensors take part ---- */

/* Why it has no gradient, or NULL. */
static const char *obstacle_for(const Port *port) {
    if (dtype_kind(port->dtype.id) != KIND_FLOAT) return "it is not a float";
    if (port->tensor->sparse) return "it is sparse";
    return port->role == ROLE_INPUT && dtype_is_nibble(port->dtype.id) ? "it is packed" : NULL;
}

static bool is_listed(Strings names, const char *wanted) {
    EACH (name, names)
        if (same(name, wanted)) return true;
    return false;
}

static Ports choose_ports(const Derivation *d, Ports ports, Strings asked, bool are_inputs) {
    Diags *diags = d->library->diags;
    Ports chosen = {0};
    Strings names = {0};
    EACH (port, ports) {
        PUSH(d->arena, names, port->name);
        if (asked.count ? !is_listed(asked, port->name) : port->tensor->by_value) continue;
        if (!obstacle_for(port))
            PUSH(d->arena, chosen, port);
        else if (asked.count)
            diag_error(diags, port->tensor->span, "'%s' has no gradient: %s", port->name,
                       obstacle_for(port));
    }
    EACH (name, asked)
        if (!is_listed(names, name))
            diag_error(diags, d->item->name.span, "%s: '%s' has no %s '%s'%s%s",
                       are_inputs ? "--wrt" : "--of", d->item->name.text,
                       are_inputs ? "input" : "output", name, names.count ? ", only " : "",
                       names.count ? list_text(d->arena, names, "and") : "");
    return chosen;
}

/* A gradient lies as its tensor does. It is never narrower than 16 bits, nor rounded to tf32 twice.
 */
static Port *gradient_port(Derivation *d, const Port *of) {
    Port *port = MAKE(d->arena, Port, ROLE_GRADIENT, fresh_gradient_name(d, of->of), of->of,
                      of->dtype, of->dims, of->tensor);
    if (dtype_bits(of->dtype.id) < 16) port->dtype = (Dtype){EVT_BF16, "bf16"};
    if (same(of->dtype.name, "tf32") && of->role == ROLE_INPUT)
        port->dtype = (Dtype){EVT_F32, "f32"};
    return port;
}

static DimSet dims_of_ports(Ports ports) {
    DimSet dims = 0;
    EACH (port, ports)
        EACH (dim, port->dims) dims |= dim_bit(dim);
    return dims;
}

/* ---- The signatures ---- */

/* Derives the backward kernel's outputs, and returns the gradients that it may take. */
static Ports derive_gradients(Derivation *d, Ports inputs, Ports outputs) {
    Ports incoming = {0};
    Values seeds = {0};
    EACH (input, inputs) PUSH(d->arena, d->backward.outputs, gradient_port(d, input));
    EACH (output, outputs) {
        Port *port = gradient_port(d, output);
        port->value = new_value(&d->pool, (Value){VALUE_INPUT, .word = port->name,
                                                  .dtype = port->dtype, .order = port->dims});
        PUSH(d->arena, incoming, port);
        PUSH(d->arena, seeds, port->value);
    }
    propagate_gradients(d, inputs, outputs, seeds);
    for (int i = 0; i < inputs.count; i++) {
        const Value *input = inputs.items[i]->value;
        Value *gradient = d->gradients[input->id];
        if (!gradient) gradient = value_integer(&d->pool, 0);
        d->backward.outputs.items[i]->value = expanded(&d->pool, gradient, input->dims);
    }
    return incoming;
}

/* A saved value keeps its name, unless an output that holds too little of it has that. */
static void name_saved(Derivation *d, Port *port) {
    Value *value = port->value;
    EACH (cast, d->pool.values) {
        if (value->name || !cast->name || !is_cast_to(cast, port)) continue;
        value->name = cast->name;
        cast->name = NULL;
    }
    if (!value->name) value->name = fresh_name(d, wished_name_for(d, value));
    port->name = value->name;
    EACH (output, d->source.outputs)
        if (same(output->name, value->name))
            port->name = fresh_name(d, format(d->arena, "%s_%s", value->name, port->dtype.name));
    port->of = port->name;
}

static void add_needed(Derivation *d, Ports ports, const bool *is_needed) {
    EACH (port, ports)
        if (is_needed[port->value->id]) PUSH(d->arena, d->backward.inputs, port);
}

/* Returns, by Value.id, whether the backward kernel computes it. */
static const bool *settle_signatures(Derivation *d, Ports incoming) {
    Values roots = {0};
    EACH (output, d->backward.outputs) PUSH(d->arena, roots, output->value);
    const Ports saved = choose_saved(d, roots);
    bool *is_saved = NEW(d->arena, bool, (size_t)d->pool.values.count);
    d->forward.inputs = d->source.inputs;
    EACH (output, d->source.outputs) PUSH(d->arena, d->forward.outputs, output);
    EACH (port, saved) {
        is_saved[port->value->id] = true;
        if (port->role != ROLE_SAVED) continue;
        name_saved(d, port);
        PUSH(d->arena, d->forward.outputs, port);
    }
    bool *is_needed = find_needed(&d->pool, roots, is_saved);
    add_needed(d, incoming, is_needed);
    add_needed(d, d->source.inputs, is_needed);
    add_needed(d, saved, is_needed);
    EACH (port, saved)
        EACH (value, d->pool.values)
            if (value == port->value || is_cast_to(value, port)) is_needed[value->id] = false;
    return is_needed;
}

/* Every dimension needs a tensor that has it. For an alias, one is passed a second time. */
static void declare_dim(Derivation *d, const Dim *dim) {
    const Port *holder = NULL;
    const Ports sides[] = {d->forward.inputs, d->forward.outputs};
    for (int i = 0; i < COUNT(sides); i++)
        EACH (port, sides[i])
            if (!holder && !(port->tensor && port->tensor->sparse) &&
                (dims_of_ports((Ports){&port, 1}) & dim_bit(written_dim(dim))))
                holder = port;
    if (!holder) return; /* a const declares it */
    Port *port = MAKE(d->arena, Port, holder->role, holder->name, holder->of, holder->dtype,
                      .tensor = holder->tensor);
    if (dim->stands_for) port->name = fresh_name(d, format(d->arena, "%s_again", holder->name));
    EACH (own, holder->dims) PUSH(d->arena, port->dims, own == dim->stands_for ? dim : own);
    PUSH(d->arena, d->backward.inputs, port);
}

static DimSet dims_of_signature(const Signature *signature) {
    return dims_of_ports(signature->inputs) | dims_of_ports(signature->outputs);
}

/* ---- The text ---- */

static void add_sentence(Text *text, const char *pattern, Strings names) {
    if (!names.count) return;
    const char *blank = strchr(pattern, '%');
    append(text, " %.*s%s%s", (int)(blank - pattern), pattern, list_text(text->arena, names, "and"),
           blank + 1);
}

/* A chain has a row's terms in hand, but its gradients also sum down the columns. */
static void add_cost_of_chains(Text *text, const Derivation *d) {
    if (!may_chain(d->checked)) return;
    Diags unheard = {.arena = d->arena};
    const Tensors chained = run_passes(&unheard, d->checked, &(Schedule){0})->chained;
    EACH (cut, chained) {
        append(text,
               " On Hopper, %s alone keeps the operand `%s` in registers. Training may put "
               "such a value in memory, at 2",
               d->item->name.text, cut->name);
        for (int i = 0; i < cut->rank; i++) append(text, " x %s", cut->dims[i]->name);
        append(text, " bytes or more.");
    }
}

static const char *forward_comment(const Derivation *d, bool has_lost_schedule) {
    Strings saved = {0}, rounded = {0};
    EACH (port, d->forward.outputs) {
        if (port->role != ROLE_SAVED) continue;
        PUSH(d->arena, saved, port->name);
        if (!port->value->dtype.name && dtype_bits(port->dtype.id) == 16)
            PUSH(d->arena, rounded, port->name);
    }
    Text text = {.arena = d->arena};
    append(&text, "%s, for training.%s", d->item->name.text,
           saved.count ? "" : " It saves nothing more.");
    add_sentence(&text, "It saves %, which would be dear to repeat.", saved);
    add_sentence(&text, "The backward pass gets % rounded to 16 bits.", rounded);
    add_cost_of_chains(&text, d);
    if (has_lost_schedule) append(&text, " The source's schedule has no room for that.");
    return print_comment(d->arena, text_string(&text));
}

static bool is_assigned(const Derivation *d, const char *name) {
    EACH (statement, d->item->body)
        if (name && statement->name.text && same(statement->name.text, name)) return true;
    return false;
}

static const char *backward_comment(const Derivation *d, const Body *body,
                                    const bool *is_computed) {
    Strings outputs = {0}, sizes = {0}, recomputed = {0}, repeated = {0};
    EACH (port, d->backward.inputs) {
        if (port->role == ROLE_OUTPUT && port->value) PUSH(d->arena, outputs, port->name);
        if (!port->value)
            PUSH(d->arena, sizes,
                 same(port->name, port->of)
                     ? port->name
                     : format(d->arena, "%s, which is %s,", port->name, port->of));
    }
    for (int id = 0; id < d->forward_count; id++) {
        const Value *value = d->pool.values.items[id];
        if (!is_computed[id] || !body->texts[id]) continue;
        if (value->type == VALUE_DOT)
            PUSH(d->arena, repeated, body->texts[id]);
        else if (is_assigned(d, value->name) && value->type != VALUE_PICK)
            PUSH(d->arena, recomputed, body->texts[id]);
    }
    Text text = {.arena = d->arena};
    append(&text, "The gradients of %s.", d->item->name.text);
    add_sentence(&text, "Of the outputs, it reads %.", outputs);
    add_sentence(
        &text,
        "It repeats %, since a matmul that is short, or is only reduced, is not worth its bytes.",
        repeated);
    add_sentence(&text, "It recomputes %, as that is cheap.", recomputed);
    add_sentence(&text, "It takes % only for a size.", sizes);
    return print_comment(d->arena, text_string(&text));
}

/* From the end of the keyword to the brace that closes the block. */
static Span schedule_span(const Source *source, const Statement *statement) {
    int end = statement->span.end;
    while (source->text[end] != '}')
        end += source->text[end] == '#' ? (int)strcspn(source->text + end, "\r\n") : 1;
    return (Span){statement->span.begin, end + 1};
}

static const char *copied_statements(const Derivation *d, StatementType type) {
    Text text = {.arena = d->arena};
    EACH (statement, d->item->body) {
        if (statement->type != type) continue;
        const Span span = type == STATEMENT_SCHEDULE
                              ? schedule_span(d->library->diags->source, statement)
                              : statement->span;
        append(&text, "  %s\n", copied_text(d->library, span));
    }
    return text_string(&text);
}

static const char *kernel_text(const Derivation *d, const Signature *signature, const char *comment,
                               const char *body, const char *schedules) {
    Text text = {.arena = d->arena};
    append(&text, "%s%s {\n%s", comment, print_signature(d, signature),
           copied_statements(d, STATEMENT_ALLOW));
    EACH (dim, d->pool.graph->dims)
        if (d->pool.graph->invariant & dims_of_signature(signature) & dim_bit(dim))
            append(&text, "  invariant(%s)\n", dim->name);
    append(&text, "%s%s}\n", body, schedules);
    return text_string(&text);
}

/* Every string here is an identifier, so none needs escaping. */
static void append_roles(Text *text, const char *key, Ports ports) {
    static const char *const roles[] = {"input", "output", "saved", "gradient"};
    append(text, ", \"%s\": [", key);
    for (int i = 0; i < ports.count; i++)
        append(text, "%s{\"name\": \"%s\", \"role\": \"%s\", \"of\": \"%s\"}", i ? ", " : "",
               ports.items[i]->name, roles[ports.items[i]->role], ports.items[i]->of);
    append(text, "]");
}

static const char *interface_text(const Derivation *d) {
    Text text = {.arena = d->arena};
    append(&text, "{\"kernel\": \"%s\"", d->item->name.text);
    for (int i = 0; i < 2; i++) {
        const Signature *signature = i ? &d->backward : &d->forward;
        append(&text, ", \"%s\": {\"kernel\": \"%s\"", i ? "backward" : "forward", signature->name);
        append_roles(&text, "inputs", signature->inputs);
        append_roles(&text, "outputs", signature->outputs);
        append(&text, "}");
    }
    append(&text, "}\n");
    return text_string(&text);
}

static Gradient *print_kernels(Derivation *d, const bool *is_computed) {
    Gradient *gradient = NEW(d->arena, Gradient, 1);
    const char *forward = print_body(d, &d->forward).text;
    const char *schedules = copied_statements(d, STATEMENT_SCHEDULE);
    gradient->forward = kernel_text(d, &d->forward, forward_comment(d, false), forward, schedules);
    if (*schedules && d->forward.outputs.count > d->source.outputs.count)
        gradient->unscheduled = kernel_text(d, &d->forward, forward_comment(d, true), forward, "");

    name_gradients(d);
    const Body body = print_body(d, &d->backward);
    EACH (dim, d->pool.graph->dims)
        if (body.dims & ~dims_of_signature(&d->backward) & dim_bit(dim)) declare_dim(d, dim);
    gradient->backward =
        kernel_text(d, &d->backward, backward_comment(d, &body, is_computed), body.text, "");
    gradient->interface = interface_text(d);
    return gradient;
}

/* ---- The whole ---- */

/* NULL if no float output depends on an input that could have a gradient. */
static Gradient *differentiate_kernel(Library *library, const Graph *graph) {
    Arena *arena = library->diags->arena;
    const GradRequest *request = library->request;
    Derivation derivation = {library,
                             arena,
                             kernel_named(request->program, graph->name),
                             {arena, arena_copy(arena, graph, sizeof *graph),
                              .interned = {.arena = arena}},
                             {.arena = arena},
                             .forward = {format(arena, "%s_forward", graph->name)},
                             .backward = {format(arena, "%s_backward", graph->name)},
                             .checked = graph},
               *d = &derivation;
    read_kernel(d);
    reserve_names(d);
    const Ports inputs = choose_ports(d, d->source.inputs, request->wrt, true);
    const Ports floats = choose_ports(d, d->source.outputs, request->of, false);
    const bool *active = find_active(d, inputs);
    Ports outputs = {0};
    EACH (output, floats)
        if (active[output->value->id]) PUSH(arena, outputs, output);
    const bool is_asked_for = inputs.count && (request->wrt.count || request->of.count);
    if (library->diags->errors || !(outputs.count || is_asked_for)) return NULL;
    const Ports incoming = derive_gradients(d, inputs, outputs);
    if (library->diags->errors) return NULL;
    unhide_functions(d);
    return print_kernels(d, settle_signatures(d, incoming));
}

Gradients differentiate(Diags *diags, const GradRequest *request) {
    Library library = open_library(diags, request);
    const char *items = items_text(&library);
    Gradients gradients = {format(diags->arena, "# Generated by evtc " EVT_VERSION " grad.\n%s%s",
                                  *items ? "\n" : "", items)};
    EACH (graph, request->graphs) {
        Gradient *gradient = differentiate_kernel(&library, graph);
        if (gradient) PUSH(diags->arena, gradients.kernels, gradient);
    }
    if (!gradients.kernels.count && !diags->errors)
        diag_note(diag_error(diags, request->graphs.items[0]->span, "'%s' has no gradient%s",
                             request->graphs.items[0]->name,
                             request->graphs.count > 1 ? ", nor has any other kernel" : ""),
                  NOWHERE, "no float output depends smoothly on a dense float tensor");
    return gradients;
}
