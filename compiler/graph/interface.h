/* A kernel's C interface: the names of its functions and the fields of its argument struct. The
 * generated code declares this struct, and `evtc run` fills one in. */
#ifndef GRAPH_INTERFACE_H
#define GRAPH_INTERFACE_H

#include "graph/graph.h"

typedef enum {
    FIELD_SIZE,     /* int64_t, for `dim` */
    FIELD_SCALAR,   /* `tensor` by value, as by_value_dtype says */
    FIELD_DATA,     /* the address of `tensor` */
    FIELD_METADATA, /* the address of `tensor`'s companion */
    FIELD_STRIDES,  /* const int64_t *, for a `tensor` with dimensions */
    FIELD_WORKSPACE,
    FIELD_WORKSPACE_SIZE,
} FieldRole;

typedef struct {
    FieldRole role;
    const char *name;
    const Dim *dim;
    const Tensor *tensor;
    int offset; /* in bytes */
} Field;

typedef struct {
    const Graph *graph;
    const char *launcher, *args_type, *workspace_size;
    VEC(Field *) fields;
    int bytes; /* the size of the struct */
} Interface;

typedef VEC(Interface *) Interfaces;

/* One interface for each kernel of a file. No two of their names collide, and none is one that
 * generated code already has at file scope. Each starts with the prefix. */
Interfaces interfaces_of(Arena *arena, Graphs graphs, const char *prefix,
                         bool (*is_owned_globally)(const char *name));

/* The field with this role for a Dim or a Tensor. */
const Field *find_field(const Interface *interface, FieldRole role, const void *subject);

/* For callers in other languages: one JSON object, on one line. docs/command.md lists its keys. */
void dump_interface(Text *out, const Interface *interface);

/* C has no small floats, so every float scalar is passed as an f32, and the kernel rounds it. */
static inline evt_dtype by_value_dtype(evt_dtype dtype) {
    return dtype_kind(dtype) == KIND_FLOAT ? EVT_F32 : dtype;
}

#endif
