/* The primitives: everything that kernel IR can call without defining it. A row says how the
 * primitive is defined and what it does to shared memory. The simulator gives each PTX row's name
 * a meaning of its own. */
#ifndef KERNEL_PRIMITIVE_H
#define KERNEL_PRIMITIVE_H

#include "base/text.h"
#include "evt/dtype.h"

/* The types of generated code, by their spelling. */
#define T_VOID "void"
#define T_BOOL "bool"
#define T_INT "int"
#define T_U8 "uint8_t"
#define T_U16 "uint16_t"
#define T_U32 "uint32_t"
#define T_I64 "int64_t"
#define T_U64 "uint64_t"
#define T_FLOAT "float"
#define T_MAP "const evt_tensor_map *"
#define T_IMMEDIATE "immediate" /* a number that becomes part of the instruction */

typedef enum {
    DEFINED_OUTSIDE, /* by the runtime's header or the C library */
    DEFINED_PURE,    /* `body` is PTX whose result depends on its operands alone */
    DEFINED_ORDERED, /* `body` is PTX that stays in order with every memory access */
    DEFINED_IN_C,    /* `body` is C, which the simulator runs too */
} Definition;

/* The copy engine and the tensor cores reach shared memory through the asynchronous proxy. */
typedef enum { PROXY_GENERIC, PROXY_ASYNC } Proxy;

typedef enum { TOUCH_NONE, TOUCH_READ, TOUCH_WRITE } Touch;

/* How a primitive lets other threads go ahead. */
typedef enum {
    HANDOFF_NONE,
    HANDOFF_BARRIER, /* threads that run the same code wait for each other */
    HANDOFF_RELEASE, /* a thread in another role is told to go on */
} Handoff;

typedef struct {
    const char *type, *name;
    Touch touch;   /* of the shared memory that it points to */
    int registers; /* an array of this many, each its own operand */
} Param;

enum { MAX_PARAMS = 9 };

/* In PTX, {name} stands for an operand, and {result} for the result. */
typedef struct {
    const char *name, *result;
    Param params[MAX_PARAMS];
    Definition definition;
    const char *doc, *body;
    Proxy proxy;
    Handoff handoff;
    const char *simulated; /* what the name means in the simulator, if that cannot know it */
} Primitive;

/* The rows, in the order that they are printed: each after any that it calls. */
int primitive_count(void);
const Primitive *primitive_at(int index);

/* NULL if there is none. */
const Primitive *find_primitive(const char *name);

/* wgmma has a row for each width, type and layout, so those are made on demand. */
const Primitive *wgmma_primitive(Arena *arena, int cols, evt_dtype dtype, bool transposed_a,
                                 bool transposed_b);

/* Whether a row defined in C calls another. */
bool primitive_calls(const Primitive *caller, const Primitive *callee);

void print_primitive(Text *out, const Primitive *primitive);

#endif
