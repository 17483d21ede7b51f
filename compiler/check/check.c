/* Checks a file's items and each kernel's statements. */
#include "check/idioms/idioms.h"

static const unsigned char prelude_text[] = {
#include "check/prelude.inc"
};

/* ---- Statements ---- */

/* `x * w` keeps the dimension that `x @ w` sums away. */
static bool suggest_product(Checker *c, Diag *diag, DimSet extra) {
    if (graph_product(c->graph)) return false;
    EACH (node, c->graph->nodes) {
        if (!is_operation(node, OP_MUL)) continue;
        const Node *left = untransposed(node->args[0]), *right = untransposed(node->args[1]);
        if (left->type != NODE_LOAD || right->type != NODE_LOAD || left->dims == right->dims ||
            !(left->dims & right->dims & extra))
            continue;
        diag_note(diag, node->span, "'*' is elementwise; a matmul is written with '@'");
        if (!left->picks.dims && !right->picks.dims)
            diag_guess(diag, format(c->arena, "%s @ %s", left->tensor->name, right->tensor->name));
        return true;
    }
    return false;
}

static void report_shape_mismatch(Checker *c, const Statement *statement, const Tensor *output,
                                  DimSet dims) {
    const DimSet declared = tensor_dims(output), extra = dims & ~declared;
    if (report_case_clash(c, declared ^ dims)) return;
    Diag *diag = diag_error(c->diags, statement->name.span,
                            "'%s' has the dimensions %s, but its value has %s", output->name,
                            dims_text(c->graph, declared), dims_text(c->graph, dims));
    if (suggest_product(c, diag, extra)) return;
    if (extra)
        diag_note(diag, NOWHERE, "nothing is summed silently: reduce over %s, or add it to '%s'",
                  dims_text(c->graph, extra), output->name);
    else
        diag_note(diag, NOWHERE, "nothing is expanded silently: the value does not depend on %s",
                  dims_text(c->graph, declared & ~dims));
}

static void assign_output(Checker *c, const Statement *statement, Binding *output,
                          const Node *value) {
    output->meaning = MEANS_VALUE;
    output->name = statement->name;
    output->value = value;
    output->used = true;
    const Kind kind = dtype_kind(output->tensor->dtype);
    if (statement->terms.count)
        check_scatter(c, statement, output->tensor, value);
    else if (value && value->dims != tensor_dims(output->tensor))
        report_shape_mismatch(c, statement, output->tensor, value->dims);
    else
        make_node(c, statement->span,
                  (Node){NODE_STORE, .tensor = output->tensor, .kind = kind, .arity = 1,
                         .args = {make_widened(c, value, kind)}});
}

static void report_bad_scatter(Checker *c, const Statement *statement, const Binding *earlier) {
    const Word name = statement->name;
    if (earlier && earlier->tensor && earlier->tensor->use == EVT_OUTPUT) {
        diag_note(report_redefinition(c, name, earlier), NOWHERE,
                  "an output is written by one statement: join the parts with stack() or where()");
        return;
    }
    diag_error(c->diags, name.span,
               "only an output can be written at an index, and '%s' is not one", name.text);
    if (!earlier) declare(c, c->kernel, name, MEANS_VALUE);
}

static void check_assignment(Checker *c, const Statement *statement) {
    PUSH(c->arena, c->graph->statements, statement->span);
    const Node *value = check_term(c, statement->value);
    name_value(c, value, statement->name.text, NULL);
    Binding *earlier = map_get(&c->kernel->by_name, statement->name.text);
    if (statement->terms.count && (!earlier || earlier->meaning != MEANS_OUTPUT))
        report_bad_scatter(c, statement, earlier);
    else if (!earlier)
        declare(c, c->kernel, statement->name, MEANS_VALUE)->value = value;
    else if (earlier->meaning == MEANS_OUTPUT)
        assign_output(c, statement, earlier, value);
    else
        report_reassignment(c, statement, earlier, value);
}

static void check_statement(Checker *c, const Statement *statement) {
    const DimSet named = c->named_dims;
    c->statement = statement->span;
    switch (statement->type) {
    case STATEMENT_ASSIGN: check_assignment(c, statement); return;
    case STATEMENT_ALLOW: check_allow(c, statement); break;
    case STATEMENT_INVARIANT: check_invariant(c, statement); break;
    case STATEMENT_SCHEDULE: check_schedule(c, statement); break;
    case STATEMENT_RETURN: report_return(c, statement); break;
    }
    c->named_dims = named;
}

/* ---- Kernels ---- */

static void check_outputs_are_assigned(Checker *c) {
    EACH (binding, c->kernel->bindings)
        if (binding->meaning == MEANS_OUTPUT) report_unassigned(c, binding);
}

/* An input may be there only to declare a dimension that the body names. */
static bool gives_a_size(const Checker *c, const Tensor *input) {
    DimSet own = tensor_dims(input);
    EACH (other, c->graph->tensors)
        if (other->index < input->index ||
            (other != input && ((Binding *)map_get(&c->kernel->by_name, other->name))->used))
            own &= ~tensor_dims(other);
    return own & c->named_dims;
}

static void warn_of_unused_names(Checker *c) {
    EACH (binding, c->kernel->bindings)
        if (!binding->used && !(binding->tensor && gives_a_size(c, binding->tensor)))
            diag_warning(c->diags, binding->name.span, "%s '%s' is never used",
                         binding->tensor ? "input" : "value", binding->name.text);
}

static void start_graph(Checker *c, Arena *home, const Item *item) {
    arena_free(c->scratch);
    c->graph = MAKE(home, Graph, home, item->name.text, item->name.span, item->signature,
                    .interned = {.arena = c->scratch});
    c->expansions = MAKE(c->scratch, Map, .arena = c->scratch);
    c->asked = (Map){.arena = c->scratch};
    c->shapes = NULL;
    c->named_dims = 0;
    c->item = item;
    c->statement = item->name.span;
}

static Graph *check_kernel(Checker *c, const Item *kernel) {
    const int earlier_errors = c->diags->errors;
    start_graph(c, c->arena, kernel);
    c->scope = c->kernel = new_scope(c->scratch, c->file);
    check_signature(c, kernel);
    if (c->diags->errors > earlier_errors) return c->graph;
    EACH (statement, kernel->body) check_statement(c, statement);
    settle_views(c);
    check_outputs_are_assigned(c);
    if (c->diags->errors == 0) warn_of_unused_names(c);
    if (c->diags->errors == earlier_errors) settle_transposes(c);
    if (c->diags->errors == earlier_errors) settle_operands(c);
    settle_tensors(c->graph);
    if (c->diags->errors == earlier_errors) check_sparse_uses(c);
    return c->graph;
}

/* ---- The file ---- */

/* Constants and functions may stand anywhere in a file, so all are declared first. */
static Scope *declare_items(Checker *c, const Program *program, Scope *outer) {
    Scope *scope = new_scope(c->arena, outer);
    EACH (item, program->items)
        if (item->type != ITEM_KERNEL) declare(c, scope, item->name, MEANS_ITEM)->item = item;
    return scope;
}

/* A const or fn is checked where it is used. This finds the mistakes in those that are not. */
static void check_unused_items(Checker *c) {
    c->scope = c->file;
    c->kernel = NULL;
    c->graph = NULL;
    EACH (binding, c->file->bindings) {
        evt_dtype dtype;
        if (binding->used || find_dtype_constant(c, binding, &dtype)) continue;
        /* A graph is large beside a const, so they share one until it starts to fill. */
        if (!c->graph || c->graph->nodes.count > MAX_NODES / 100)
            start_graph(c, c->scratch, binding->item);
        c->statement = binding->name.span;
        expand_item(c, binding, binding->name.span, NULL);
    }
}

/* The list of nodes has grown in the scratch arena, beside the table that finds them. */
static void leave_scratch(Graph *graph) {
    graph->interned = (Map){0};
    graph->nodes.capacity = graph->nodes.count;
    if (graph->nodes.count)
        graph->nodes.items = arena_copy(graph->arena, graph->nodes.items,
                                        (size_t)graph->nodes.count * sizeof(Node *));
}

/* False if it stopped short, at the limit. */
static bool check_kernels(Checker *c, const Program *program, Graphs *graphs) {
    Scope *names = new_scope(c->arena, NULL);
    int nodes = 0;
    EACH (item, program->items) {
        if (item->type != ITEM_KERNEL) continue;
        declare(c, names, item->name, MEANS_ITEM);
        Graph *graph = check_kernel(c, item);
        leave_scratch(graph);
        PUSH(c->arena, *graphs, graph);
        nodes += graph->nodes.count;
        if (nodes <= MAX_FILE_NODES) continue;
        diag_error(c->diags, item->name.span,
                   "a file's kernels may come to at most %d nodes; split it here", MAX_FILE_NODES);
        return false;
    }
    return true;
}

const Program *parse_prelude(Diags *diags) {
    const Source prelude = {"prelude", (const char *)prelude_text, sizeof prelude_text};
    return parse_program(diags, &prelude);
}

Graphs check_program(Diags *diags, const Program *program, Defines defines) {
    Arena scratch = {0};
    Checker checker = {diags->arena, &scratch, diags, defines}, *c = &checker;
    c->prelude = declare_items(c, parse_prelude(diags), NULL);
    c->file = declare_items(c, program, c->prelude);

    Graphs graphs = {0};
    if (check_kernels(c, program, &graphs)) {
        check_unused_items(c);
        check_defines_are_known(c, graphs);
    }
    arena_free(&scratch);
    if (graphs.count == 0) diag_error(diags, (Span){0, 0}, "this file has no kernel");
    return graphs;
}
