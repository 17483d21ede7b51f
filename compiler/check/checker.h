/* What the parts of the type checker share. Private to this folder.
 *
 * Checking a term gives its node, or NULL once an error has been reported. Whoever gets a NULL
 * passes it on in silence, so that one mistake makes one message. */
#ifndef CHECK_CHECKER_H
#define CHECK_CHECKER_H

#include "check/check.h"
#include "syntax/syntax.h"

typedef enum {
    MEANS_VALUE,  /* an input, a dimension's size, an assigned name, or a parameter of a fn */
    MEANS_OUTPUT, /* an output that has not been assigned yet */
    MEANS_ITEM,   /* a const or a fn */
} Meaning;

typedef struct Scope Scope;

typedef struct {
    Meaning meaning;
    Word name;
    const Node *value;
    Tensor *tensor; /* of an input or an output */
    const Item *item;
    Scope *scope;
    bool used;
    bool expanding; /* of an item: meeting it again now would be recursion */
} Binding;

struct Scope {
    Scope *outer;
    Map by_name;
    VEC(Binding *) bindings;
};

typedef struct {
    Arena *arena;
    Arena *scratch; /* for scopes and tables, which last only until the next graph starts */
    Diags *diags;
    Defines defines;
    Scope *prelude, *file, *kernel;
    Scope *scope; /* where names are looked up now */
    Graph *graph;
    const Item *item;      /* the kernel, as written */
    Map *expansions;       /* in this graph: from an item and its arguments to their value */
    Map asked;             /* from a term and its scope to the value that a message needed */
    struct Shapes *shapes; /* NULL until a message needs one */
    Span statement;
    DimSet named_dims; /* those that the kernel's assignments mention */
    bool in_prelude; /* the prelude is another source, so its terms are blamed on `prelude_call` */
    Span prelude_call;
    int depth, steps; /* of the terms being checked, and so far, with functions inlined */
} Checker;

/* A value that is worked out only once. It may be known to be NULL. */
typedef struct {
    bool is_known;
    const Node *value;
} Memo;

static inline Memo *find_memo(Map *memos, const void *key, size_t length) {
    void **slot = map_slot(memos, key, length);
    if (!*slot) *slot = NEW(memos->arena, Memo, 1);
    return *slot;
}

/* Reports an error, and is the NULL to return. */
#define REFUSE(c, ...) (diag_error((c)->diags, __VA_ARGS__), NULL)

static inline bool is_spelled(const Term *term, const char *text) {
    return term->word.text && same(term->word.text, text);
}

static inline bool is_negation(const Term *term) {
    return term->type == TERM_OPERATOR && term->args.count == 1 && is_spelled(term, "-");
}

/* scope.c */
Scope *new_scope(Arena *arena, Scope *outer);
Binding *declare(Checker *c, Scope *scope, Word name, Meaning meaning);
Diag *report_redefinition(Checker *c, Word name, const Binding *earlier);
Binding *look_up(const Checker *c, const char *name);
bool is_function(const Binding *binding);
bool names_function(const Checker *c, const char *name);
const Node *report_unknown(Checker *c, const Term *name_or_call); /* gives NULL */
const Define *find_define(const Checker *c, const char *name);
const Node *define_value(Checker *c, const Define *define, Span span, Kind least);
void check_defines_are_known(Checker *c, Graphs graphs);

/* dtypes.c: `const T = bf16`. The first is false for any other binding, or none. */
bool find_dtype_constant(Checker *c, Binding *binding, evt_dtype *dtype);
bool check_dtype(Checker *c, Word name, Tensor *tensor);
const char *dtype_known_as(const char *name, bool *is_exact);

/* expression.c */
bool within_node_limit(Checker *c);
const Node *make_node(Checker *c, Span span, Node pattern);
const Node *make_constant(Checker *c, Span span, Kind kind, Number value);
const Node *make_size(Checker *c, Span span, const Dim *dim);
const Node *make_number(Checker *c, Span span, const char *text);
const Node *make_widened(Checker *c, const Node *value, Kind kind);
const Node *make_compute(Checker *c, const Term *term, Op op, const Node *const *args);
const Node *make_cast(Checker *c, Span span, evt_dtype dtype, const Node *value);
void name_value(Checker *c, const Node *value, const char *name, const char *call);
bool spend_steps(Checker *c, int steps);
const Node *check_term(Checker *c, const Term *term);
const Node *builtin_constant(Checker *c, Span span, const char *name);
void list_builtin_constants(Arena *arena, Strings *names);
bool check_integer(Checker *c, const Term *term, int least, int *value);
const Dim *check_dim(Checker *c, const Term *term);

/* call.c */
bool check_arity(Checker *c, const Term *call, int arity);
const char *usage_text(Checker *c, const char *name);
const Node *check_call(Checker *c, const Term *call);
const Node *expand_item(Checker *c, Binding *binding, Span use, const Node *const *args);
void list_builtin_functions(Arena *arena, Strings *names);

/* product.c: `contracted` is NULL for `@`. */
const Node *check_product(Checker *c, const Term *term);
const Node *check_transpose(Checker *c, const Term *term);
const Node *untransposed(const Node *value);
void settle_transposes(Checker *c);

/* operands.c */
const Node *ungathered(const Node *value);
evt_dtype stored_dtype(const Node *operand);
void settle_operands(Checker *c);

/* reshape.c */
bool check_reduced_dim(Checker *c, const Term *call, const Term *arg, const Node *value,
                       const Node *size);
const Node *check_reduction(Checker *c, const Term *call);
const Node *check_mean(Checker *c, const Term *call);
const Node *check_stack(Checker *c, const Term *call);
bool has_dim(Checker *c, Span span, const Node *value, const Dim *dim, const char *purpose);
bool is_fixed(Checker *c, Span span, const Dim *dim, const char *purpose);

/* indexing.c */
const Node *check_pick(Checker *c, const Term *term);
const Node *check_segment(Checker *c, const Term *call);
const Node *check_argtop(Checker *c, const Term *call);
const Node *check_uniform(Checker *c, const Term *call);
void check_scatter(Checker *c, const Statement *statement, Tensor *output, const Node *value);

/* Whether a call's last argument is as in `E=g`, and then the bool `g == index(E)`. */
bool is_grouped(Checker *c, const Term *call);
const Node *report_bad_grouping(Checker *c, const Term *call);
const Node *check_membership(Checker *c, const Term *arg, DimSet terms);

/* The dimensions that the value has only because an index brought them in. */
DimSet brought_in(Checker *c, const Node *value);

/* signature.c */
void check_signature(Checker *c, const Item *kernel);
void settle_tensors(Graph *graph);

/* For the name of a const that no tensor has as a dimension. NULL after an error. */
const Dim *declare_fixed_dim(Checker *c, Word name);

/* sparse.c */
bool names_sparse_format(const char *name);
void check_sparse_attribute(Checker *c, Tensor *tensor, const Term *attribute);
void check_sparse_uses(Checker *c);

/* schedule.c */
void check_allow(Checker *c, const Statement *statement);
void check_invariant(Checker *c, const Statement *statement);
void check_schedule(Checker *c, const Statement *statement);

#endif
