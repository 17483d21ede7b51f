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
#define T_U128 "__uint128_t"
#define T_FLOAT "float"
#define T_DOUBLE "double"
#define T_POINTER "const void *"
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

/* One wgmma: 64 rows of a by `cols` of b, and 32 stored bytes of a deep. */
typedef struct {
    int cols; /* a multiple of 8 up to 256; for integers, of 16 once it is above 32 */
    evt_dtype a, b;
    bool transposed_a, transposed_b; /* for 16-bit types only */
    bool sparse;                     /* a is 2:4 sparse FP8, and the call takes its metadata */
    bool may_overwrite;              /* the call takes `keep`, which is 0 to start d afresh */
} WgmmaForm;

/* Takes (d, a, b), and then `metadata` and `keep` if the form has them. */
const Primitive *wgmma_primitive(Arena *arena, WgmmaForm form);

/* Takes (d, a, b), all in registers: 16 rows of a by 8 of b, and 32 bytes deep. */
const Primitive *mma_primitive(Arena *arena, evt_dtype a, evt_dtype b);

/* Whether a row defined in C calls another. */
bool primitive_calls(const Primitive *caller, const Primitive *callee);

/* The definition for nvcc, and for a row with `simulated`, the one for the simulator. */
void print_primitive(Text *out, const Primitive *primitive);
void print_simulated(Text *out, const Primitive *primitive);

#endif
