/* What the checker says to those who write NumPy or PyTorch. Private to this folder.
 *
 * Nothing here runs unless the program is already known to be wrong. */
#ifndef GRAPH_MENDING_H
#define GRAPH_MENDING_H

#include "graph/checker.h"

#define BROADCAST "values broadcast by name, so none needs a subscript or a new axis"
#define GATHER "evt has no gather: select and add up, as in sum(where(index(N) == i, v, 0), N)"

/* foreign.c: terms that are not evt. Each is reported, and has no value. */
const Node *value_of(Checker *c, const Term *term); /* of a part of one */
const Node *report_foreign_operator(Checker *c, const Term *term);
const Node *report_dotted(Checker *c, const Term *term);
const Node *report_subscripts(Checker *c, const Term *pick);
bool report_foreign_arguments(Checker *c, const Term *call);

/* idioms.c: gives `diag` what evt has for a name, call or operator, as a fix or as advice, and says
 * whether it had anything. */
bool mend_idiom(Checker *c, Diag *diag, const Term *call);

/* Whether evt does without the argument: None, keepdim or inplace. */
bool is_needless(const Term *arg);

/* The term as it would be written as a whole argument: on one line, in no parentheses. */
const char *argument_text(Checker *c, const Term *term);

/* positions.c: each gives names, as in "M, N", or NULL if it cannot tell. */
const char *dim_at(Checker *c, const Node *value, long position);
const char *dims_at(Checker *c, const Node *value, const Term *positions);
const char *all_dims(Checker *c, const Node *value);
bool is_position(const Term *term, long *position);

/* renaming.c */
typedef struct {
    Span span;
    const char *text;
} Edit;

typedef VEC(Edit) Edits;

/* The text at `span`, edited. The edits lie inside it, in order. */
const char *apply_edits(Arena *arena, const Source *source, Span span, Edits edits);
int count_mentions(Checker *c, Span span, const char *name);
void report_reassignment(Checker *c, const Statement *statement, const Binding *earlier);
void report_unassigned(Checker *c, const Binding *output);
void report_return(Checker *c, const Statement *statement);
bool report_case_clash(Checker *c, DimSet suspects);

#endif
