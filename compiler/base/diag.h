/* Diagnostics are values: stages collect them, and the driver prints them. */
#ifndef BASE_DIAG_H
#define BASE_DIAG_H

#include "base/source.h"
#include "base/text.h"
#include "base/vec.h"

/* For a message about the whole file, or a note that needs no place of its own. */
#define NOWHERE ((Span){-1, -1})

typedef enum { DIAG_ERROR, DIAG_WARNING, DIAG_NOTE } Severity;

typedef struct Diag {
    Arena *arena;
    Severity severity;
    Span span;
    const char *message;
    VEC(struct Diag *) notes;
    const char *fix; /* NULL, or the text that should replace fix_span */
    Span fix_span;
} Diag;

typedef struct {
    Arena *arena;
    const Source *source;
    VEC(Diag *) list;
    int errors;
    bool overflowed; /* there were too many to list */
    bool muted;      /* none is listed */
    Span focus;      /* unless it is empty, only errors are listed outside it */
} Diags;

/* A message that is already in the list is not added again, nor is any beyond the first twenty. */
Diag *diag_error(Diags *diags, Span span, const char *format, ...) PRINTF(3);
Diag *diag_warning(Diags *diags, Span span, const char *format, ...) PRINTF(3);
Diag *diag_remark(Diags *diags, Span span, const char *format, ...) PRINTF(3);

/* Whether the message was added, and so is worth any more work. */
bool diags_lists(const Diags *diags, const Diag *diag);

void diag_note(Diag *diag, Span span, const char *format, ...) PRINTF(3);

/* A fix is exact: it means what was written, as NumPy, PyTorch, Python or C reads that. */
void diag_fix(Diag *diag, Span span, const char *replacement);

/* Any other replacement is a question, in a note. */
void diag_guess(Diag *diag, const char *replacement);
void diag_offer(Diag *diag, bool is_exact, Span span, const char *replacement);

/* All of them, each as `file:line:col: error: ...` with its source line and a caret. */
const char *diags_render(const Diags *diags, bool color);

#endif
