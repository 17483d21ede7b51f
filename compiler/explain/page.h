/* What the parts of the HTML page share. Private to this folder. */
#ifndef EXPLAIN_PAGE_H
#define EXPLAIN_PAGE_H

#include "explain/explainer.h"

/* ---- page.c ---- */

/* Any bytes, as text that may stand in an element or in a quoted attribute. */
void put_escaped(Text *out, const char *bytes, int length);
const char *escaped(Arena *arena, const char *text);

/* ---- listings.c: the places in the source that things come from ---- */

typedef VEC(Span) Origins;

void cite_node(Arena *arena, Origins *origins, const Node *node);

/* By line of the CUDA, from 1. */
const Origins *find_origins(const Explainer *e);

/* The attribute that page.js links elements by, or nothing. */
void put_origins(Text *out, Origins origins);

void put_source(Text *out, const Explainer *e, const Origins *by_line);
void put_cuda(Text *out, const Explainer *e, const Origins *by_line);

/* ---- graph_picture.c and pictures.c ---- */

void put_graph(Text *out, const Explainer *e);
void put_picture(Text *out, Picture picture, const Plan *plan);

#endif
