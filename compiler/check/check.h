/* From syntax to graphs: resolves names, inlines functions and checks types. */
#ifndef CHECK_CHECK_H
#define CHECK_CHECK_H

#include "graph/graph.h"

/* -D NAME=VALUE, which overrides a constant or fixes a size. */
typedef struct {
    const char *name, *value;
} Define;

typedef VEC(Define *) Defines;

struct Program;

/* A graph for each kernel. They are sound only if no error was reported. */
Graphs check_program(Diags *diags, const struct Program *program, Defines defines);

const struct Program *parse_prelude(Diags *diags);

/* Whether it names an operation, a cast or a form such as `sum`. The prelude has the others. */
bool is_builtin_function(const char *name);

/* What `@` sums over, if that is one dimension. `plain` are the shared ones that no index brought
 * in, and `stored` those of the kernel's outputs. */
DimSet inferred_sum(DimSet shared, DimSet plain, DimSet stored);

typedef VEC(Example *) Examples;

/* An example overrides what was declared, in every kernel with a tensor of its name and rank. */
void apply_examples(Diags *diags, Graphs graphs, Examples examples);

#endif
