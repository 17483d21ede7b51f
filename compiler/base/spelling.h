/* Guesses at what a mistyped name was meant to be. */
#ifndef BASE_SPELLING_H
#define BASE_SPELLING_H

#include "base/diag.h"

typedef VEC(const char *) Names;

/* Adds a fix that replaces `written`, at `span`, with the most similar choice, if any is close.
 * Says whether one was. */
bool suggest_spelling(Diag *diag, Span span, const char *written, const char *const *choices,
                      int count);

/* Reports a word that should have been one of `choices`, and lists them. */
Diag *report_bad_choice(Diags *diags, Span span, const char *written, const char *what,
                        const char *const *choices, int count);

#endif
