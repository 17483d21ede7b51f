/* Guesses at what a mistyped name was meant to be. */
#ifndef BASE_SPELLING_H
#define BASE_SPELLING_H

#include "base/diag.h"

typedef VEC(const char *) Names;

/* The choice that `written` may be a slip for, or NULL. It never lacks or gains part of a name. */
const char *nearest_spelling(const char *written, const char *const *choices, int count);

void note_choices(Diag *diag, const char *const *choices, int count);

/* Reports a word that should have been one of `choices`, and lists them. */
void report_bad_choice(Diags *diags, Span span, const char *written, const char *what,
                       const char *const *choices, int count);

#endif
