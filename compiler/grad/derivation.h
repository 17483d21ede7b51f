/* What the steps of `evtc grad` share. Private to this folder. */
#ifndef GRAD_DERIVATION_H
#define GRAD_DERIVATION_H

#include "grad/grad.h"
#include "grad/value.h"

/* The const and fn items that a kernel can see. */
typedef struct {
    Diags *diags;
    const GradRequest *request;
    Map file, prelude; /* Items by name. The prelude also has `_d_ADD` and so on, from ops.def */
    Map renamed;       /* the new name of each of the file's that hides a built-in one */
} Library;

typedef enum { ROLE_INPUT, ROLE_OUTPUT, ROLE_SAVED, ROLE_GRADIENT } Role;

/* A parameter of a printed kernel. */
typedef struct {
    Role role;
    const char *name;
    const char *of; /* the source's name for it, or for what it is the gradient of */
    Dtype dtype;
    Dims dims;
    const Tensor *tensor; /* whose attributes it has, or NULL */
    Value *value;         /* NULL for an input that only gives a size */
    Dims scattered;       /* of an output, which is written at ... */
    Values places;        /* ... these along them */
} Port;

typedef VEC(Port *) Ports;

/* Whether the value is the port's, rounded as the port holds it. */
static inline bool is_cast_to(const Value *value, const Port *port) {
    return value->type == VALUE_CAST && arg_of(value, 0) == port->value &&
           same(value->dtype.name, port->dtype.name);
}

typedef struct {
    const char *name;
    Ports inputs, outputs;
} Signature;

/* One kernel's. */
typedef struct {
    Library *library;
    Arena *arena;
    const Item *item;
    Pool pool;
    Map taken;         /* the names that are */
    Signature source;  /* the kernel as written */
    int forward_count; /* how many of the pool's values the source made */
    Value **gradients; /* by the Value.id of those; NULL where there is none */
    Values unsaved;    /* values that the backward pass must work out for itself */
    Signature forward, backward;
    const Graph *checked;
} Derivation;

/* ---- library.c ---- */

Library open_library(Diags *diags, const GradRequest *request);

/* The last -D for this name, or NULL. */
const char *defined_as(const Library *library, const char *name);

/* False if the name is neither a dtype nor a const that stands for one. */
bool find_dtype(const Library *library, const char *name, Dtype *dtype);

/* Whether a kernel could not use the name without hiding something. */
bool is_spoken_for(const Library *library, const char *name);

const char *item_name(const Library *library, const char *name);

/* The source's text, with the items' new names. */
const char *copied_text(const Library *library, Span span);

/* The file's const and fn items, with what -D has made of them. */
const char *items_text(Library *library);

/* ---- read.c ---- */

/* Fills in `source`. */
void read_kernel(Derivation *d);

/* Of a const, as it is declared. */
Kind declared_kind(Library *library, const Item *item);

/* The gradient of one operand of an operation or a call, given that of its result. NULL if no rule
 * states it. */
Value *stated_gradient(Derivation *d, Value *result, int place, Value *gradient);
bool states_gradient(const Derivation *d, const Value *call, int place);

/* ---- reverse.c ---- */

/* By Value.id: whether a gradient can flow from the value to one of these inputs. */
bool *find_active(const Derivation *d, Ports inputs);

/* Fills in `gradients`. Each of `seeds` is the gradient of the output in its place. */
void propagate_gradients(Derivation *d, Ports inputs, Ports outputs, Values seeds);

/* ---- shifts.c ---- */

/* Whether no output changes if an amount is added to the value, as to a softmax's maximum. */
bool cancels_out(const Derivation *d, const Value *shift, Ports outputs);

/* ---- saving.c ---- */

/* The forward values that the backward pass takes in order to compute `roots`. Each is one of the
 * source's outputs, or a new port with no name yet. */
Ports choose_saved(Derivation *d, Values roots);

/* ---- names.c ---- */

/* Takes the source's names, so that no new one hides them. */
void reserve_names(Derivation *d);

/* The wish, or that with a number if it is taken. */
const char *fresh_name(Derivation *d, const char *wish);

/* "dx" for x, with underscores added while that is taken. */
const char *fresh_gradient_name(Derivation *d, const char *of);

/* Renames what would hide a function that is now needed. */
void unhide_functions(Derivation *d);

const char *wished_name_for(const Derivation *d, const Value *value);

/* Names the gradients of named values after them. */
void name_gradients(Derivation *d);

/* A second name for a dimension, so that a value can have two places along it. */
const Dim *alias_of(Derivation *d, const Dim *dim);

/* ---- print.c ---- */

typedef struct {
    const char *text;   /* the statements */
    DimSet dims;        /* that they mention */
    Values named;       /* the values that they assign */
    const char **texts; /* by Value.id: how a later statement would refer to each */
} Body;

Body print_body(Derivation *d, const Signature *signature);
const char *print_signature(const Derivation *d, const Signature *signature);

/* As lines of a comment. */
const char *print_comment(Arena *arena, const char *text);

#endif
