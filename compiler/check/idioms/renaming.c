/* The mistakes that a renaming corrects. Their fixes may span several lines. */
#include "check/idioms/idioms.h"

#include <strings.h>

enum { LONGEST_FIX = 1000 };

const char *apply_edits(Arena *arena, const Source *source, Span span, Edits edits) {
    Text out = {.arena = arena};
    for (const Edit *edit = edits.items; edit && edit < edits.items + edits.count; edit++) {
        append(&out, "%s%s", source_text(arena, source, (Span){span.begin, edit->span.begin}),
               edit->text);
        span.begin = edit->span.end;
    }
    return format(arena, "%s%s", text_string(&out), source_text(arena, source, span));
}

static void fix_by_edits(Checker *c, Diag *diag, Edits edits) {
    if (!edits.count) return;
    const Span span = span_join(edits.items[0].span, LAST(edits).span);
    if (span.end - span.begin <= LONGEST_FIX)
        diag_fix(diag, span, apply_edits(c->arena, c->diags->source, span, edits));
}

/* Adds an edit for each mention of `name` in the code at `span`. */
static void rename_in(Checker *c, Span span, const char *name, const char *renamed, Edits *edits) {
    const char *text = c->diags->source->text;
    for (int begin = span.begin, end; begin < span.end; begin = max_int(end, begin + 1)) {
        end = text[begin] == '#' ? source_line(c->diags->source, begin).end
                                 : begin + name_length(text + begin);
        if ((size_t)(end - begin) == strlen(name) &&
            strncmp(text + begin, name, strlen(name)) == 0 && text[begin - 1] != '.' &&
            text[end] != '(')
            PUSH(c->arena, *edits, ((Edit){{begin, end}, renamed}));
    }
}

int count_mentions(Checker *c, Span span, const char *name) {
    Edits edits = {0};
    rename_in(c, span, name, name, &edits);
    return edits.count;
}

static const char *fresh_name(Checker *c, const char *name) {
    Map assigned = {.arena = c->arena};
    EACH (statement, c->item->body)
        if (statement->name.text) map_put(&assigned, statement->name.text, statement);
    for (int number = 1;; number++) {
        const char *fresh = format(c->arena, "%s%d", name, number);
        if (!look_up(c, fresh) && !map_get(&assigned, fresh)) return fresh;
    }
}

static const Statement *previous_assignment(const Checker *c, const Statement *later) {
    const Statement *found = NULL;
    EACH (statement, c->item->body) {
        if (statement == later) break;
        if (statement->name.text && same(statement->name.text, later->name.text)) found = statement;
    }
    return found;
}

/* The earlier value gives up the name, since an output must keep it. An input cannot. */
void report_reassignment(Checker *c, const Statement *statement, Binding *earlier,
                         const Node *value) {
    const char *name = statement->name.text;
    Diag *diag = report_redefinition(c, statement->name, earlier);
    if (!dim_named(c, &(Term){TERM_NAME, .word = statement->name}))
        earlier->value = value; /* later fixes must be right for this one */
    if (!diags_lists(c->diags, diag)) return;
    const Statement *previous = previous_assignment(c, statement);
    const char *fresh = fresh_name(c, name);
    Edits edits = {0};
    if (previous) {
        rename_in(c, previous->name.span, name, fresh, &edits);
        rename_in(c, (Span){previous->span.end, statement->span.begin}, name, fresh, &edits);
        rename_in(c, statement->value->span, name, fresh, &edits);
    } else if (earlier->tensor) {
        rename_in(c, statement->name.span, name, fresh, &edits);
        rename_in(c, (Span){statement->span.end, LAST(c->item->body)->span.end}, name, fresh,
                  &edits);
    }
    fix_by_edits(c, diag, edits);
}

/* A value that nothing uses, and that has the output's dimensions, was probably meant for it. */
void report_unassigned(Checker *c, const Binding *output) {
    Diag *diag =
        diag_error(c->diags, output->name.span, "output '%s' is never assigned", output->name.text);
    const Binding *likely = NULL;
    EACH (binding, c->kernel->bindings)
        if (!binding->used && !binding->tensor && binding->value &&
            binding->value->dims == tensor_dims(output->tensor))
            likely = binding;
    if (likely)
        diag_note(diag, likely->name.span, "did you mean to call this value '%s'?",
                  output->name.text);
}

/* Python works out all the values before it gives any a name, and then does nothing more. */
static bool returns_as_assignments(Checker *c, const Statement *statement, Terms values) {
    const Parameters outputs = c->item->outputs;
    EACH (later, c->item->body)
        if (later->type == STATEMENT_ASSIGN && later->span.begin > statement->span.begin)
            return false;
    if (values.count != outputs.count) return !values.count;
    for (int i = 0; i + 1 < values.count; i++) {
        const char *name = outputs.items[i]->name.text;
        const Span rest = span_join(values.items[i + 1]->span, LAST(values)->span);
        if (!same(argument_text(c, values.items[i]), name) && count_mentions(c, rest, name))
            return false;
    }
    return true;
}

void report_return(Checker *c, const Statement *statement) {
    Diag *diag =
        diag_error(c->diags, statement->span, "a kernel returns nothing: it assigns its outputs");
    const Parameters outputs = c->item->outputs;
    Terms values = statement->terms;
    if (values.count == 1 && values.items[0]->type == TERM_LIST) values = values.items[0]->args;
    const bool has_fix =
        diags_lists(c->diags, diag) && returns_as_assignments(c, statement, values);
    Text assignments = {.arena = c->arena};
    for (int i = 0; i < outputs.count; i++) {
        const char *name = outputs.items[i]->name.text;
        Binding *output = map_get(&c->kernel->by_name, name);
        output->meaning = MEANS_VALUE; /* so that it is not also reported as unassigned */
        const char *value = has_fix && values.count ? argument_text(c, values.items[i]) : name;
        if (!same(value, name))
            append(&assignments, "%s%s = %s", assignments.length ? "; " : "", name, value);
    }
    if (has_fix) diag_fix(diag, statement->span, text_string(&assignments));
    if (diag->fix && !*diag->fix) diag_note(diag, NOWHERE, "delete this statement");
}

static bool share_a_tensor(const Graph *graph, DimSet dims) {
    EACH (tensor, graph->tensors)
        if ((tensor_dims(tensor) & dims) == dims) return true;
    return false;
}

/* Whether shapes disagree because one of `suspects` is also spelled in another case. */
bool report_case_clash(Checker *c, DimSet suspects) {
    bool found = false;
    EACH (second, c->graph->dims)
        EACH (first, c->graph->dims) {
            const DimSet both = dim_bit(first) | dim_bit(second);
            if (first->index >= second->index || !(both & suspects) ||
                strcasecmp(first->name, second->name) != 0 || share_a_tensor(c->graph, both))
                continue;
            Diag *diag = diag_error(c->diags, second->span,
                                    "%s and %s are two dimensions, since case counts in a name",
                                    second->name, first->name);
            diag_guess(diag, first->name);
            found = true;
        }
    return found;
}
