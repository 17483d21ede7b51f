/* Fits generated code to the page. */
#ifndef KERNEL_WRAP_H
#define KERNEL_WRAP_H

#include "base/base.h"

enum { PAGE_WIDTH = 100, INDENT_WIDTH = 4 };

/* One statement, broken at its loosest joints if it is too long. `note` is a comment, or NULL. */
void put_code(Text *out, int indent, const char *code, const char *note);

/* A comment, filled to the page. A line break in the text stays one. */
void put_comment(Text *out, int indent, const char *text);

/* A comment that quotes code, and is broken as code is. */
void put_quoted_code(Text *out, int indent, const char *code);

/* Fills lines with the words of `text`. The first line starts with `first` and the others with
 * `rest`; each but the last ends with `end`. A space at which it breaks stays before that, since
 * the lines may be pieces of one string. */
void put_filled(Text *out, const char *first, const char *rest, const char *end, const char *text);

/* A rule across the page, after a blank line. */
void put_heading(Text *out, const char *title);

/* "int name", or "int *name". */
const char *declarator(Arena *arena, const char *type, const char *name);

#endif
