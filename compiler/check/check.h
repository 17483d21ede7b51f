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

typedef VEC(Example *) Examples;

/* An example overrides what was declared, in every kernel with a tensor of its name and rank. */
void apply_examples(Diags *diags, Graphs graphs, Examples examples);

#endif
