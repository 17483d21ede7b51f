/* The kernel IR: a small subset of C, as a tree. Expressions are pure; whatever has an effect is a
 * statement, and says through its primitive what that effect is. There is no raw text.
 *
 * Some fields serve only `evtc explain`. An `origin` is the place in the source that something
 * comes from, or is empty. The printer fills in `printed`, the place in its own text. */
#ifndef KERNEL_IR_H
#define KERNEL_IR_H

#include "base/base.h"
#include "kernel/primitive.h"
#include "layout/layout.h"

typedef struct Expr Expr;
typedef struct Function Function;
typedef VEC(const Expr *) Exprs;

/* Where several variants share their code: an integer's value in each of them. */
typedef VEC(int64_t) PerConfig;

typedef struct {
    const char *name; /* of a local, only a wish: the printer settles clashes */
    const char *type;
    const char *role;     /* what to add to a name from the source, if something else has it */
    Exprs extents;        /* of an array: the largest that any variant needs ... */
    Exprs needed;         /* ... and what the one in hand does */
    const Expr *value;    /* of a named constant */
    const char *note;     /* a comment for the end of its line */
    const Buffer *buffer; /* the shared memory that it points into, if it does */
    const char *alias;    /* a member's second name, if it has one */
    bool used;
    Span origin, printed; /* of a member or a named constant */
} Symbol;

typedef VEC(Symbol *) Symbols;

/* clang-format off */
#define OPERATORS(X) /* id, spelling, precedence */                                           \
    X(NEG, "-", 12) X(NOT, "!", 12) X(ADDRESS, "&", 12)                                       \
    X(MUL, "*", 11) X(DIV, "/", 11) X(REM, "%", 11) X(ADD, "+", 10) X(SUB, "-", 10)           \
    X(SHL, "<<", 9) X(SHR, ">>", 9) X(BIT_AND, "&", 6) X(XOR, "^", 5) X(BIT_OR, "|", 4)       \
    X(LT, "<", 8) X(LE, "<=", 8) X(GT, ">", 8) X(GE, ">=", 8) X(EQ, "==", 7) X(NE, "!=", 7)   \
    X(AND, "&&", 3) X(OR, "||", 2)
/* clang-format on */

#define OPERATOR_ID(id, ...) C_##id,
typedef enum { OPERATORS(OPERATOR_ID) } Operator;

typedef enum {
    EXPR_INTEGER,  /* value */
    EXPR_FLOAT,    /* real */
    EXPR_STRING,   /* "text" */
    EXPR_SYMBOL,   /* symbol */
    EXPR_OPERATOR, /* op on one or two args */
    EXPR_SELECT,   /* args[0] ? args[1] : args[2] */
    EXPR_CAST,     /* (type)args[0] */
    EXPR_INDEX,    /* args[0][args[1]] */
    EXPR_MEMBER,   /* args[0].text, or -> for a pointer */
    EXPR_CALL,     /* primitive(args) or function(args) */
    EXPR_LIST,     /* {args} */
} ExprKind;

struct Expr {
    ExprKind kind;
    Arena *arena; /* so that arithmetic on expressions needs no context */
    const char *type;
    bool known; /* an integer whose value the compiler knows, though it may be printed by name */
    int64_t value;
    PerConfig per_config; /* of one that is not known, but follows from the tile_config */
    float real;
    const char *text;
    Symbol *symbol;
    Operator op;
    const Primitive *primitive;
    Function *function;
    Exprs args;
    const Buffer *buffer; /* the shared memory that it points into, if it does */
    Span origin;
};

typedef enum {
    STMT_COMMENT,  /* text; it opens a paragraph */
    STMT_LET,      /* const symbol = value */
    STMT_VARIABLE, /* symbol [= value] */
    STMT_ASSIGN,   /* target = value */
    STMT_CALL,     /* value */
    STMT_IF,       /* if (value) body else otherwise */
    STMT_FOR,      /* for (symbol = value; symbol < limit; symbol += step) body; no limit is NULL */
    STMT_SCOPE,    /* { body } */
    STMT_BREAK,
    STMT_CONTINUE,
    STMT_RETURN, /* return value */
} StmtKind;

typedef enum { UNROLL_OPEN, UNROLL_ALWAYS, UNROLL_NEVER, UNROLL_SOME } Unroll;

typedef VEC(struct Stmt *) Block;
typedef VEC(const Buffer *) Buffers;

typedef struct Stmt {
    StmtKind kind;
    const char *text; /* of a comment; on any other statement, a note for the end of its line */
    Symbol *symbol;
    const Expr *target, *value, *limit, *step;
    Unroll unroll;
    Block body, otherwise;
    Nodes serves;       /* the nodes of the graph that it is there for */
    const char *reason; /* for a barrier; unlike a note, it is not printed */
    Buffers buffers;    /* those that a proxy fence is there for */
    Span printed;
} Stmt;

/* Whether the block is one statement of this kind. */
static inline bool is_just(Block block, StmtKind kind) {
    return block.count == 1 && block.items[0]->kind == kind;
}

typedef enum {
    FUNCTION_DEVICE,
    FUNCTION_HOST_DEVICE,
    FUNCTION_HOST,
    FUNCTION_KERNEL,
    FUNCTION_EXPORTED
} FunctionKind;

struct Function {
    FunctionKind kind;
    Symbol *symbol; /* its type is the result's */
    Symbols parameters;
    const Expr *threads; /* of a kernel */
    int resident_blocks; /* of it that an SM must have room for, or 0 */
    const char
        *guard; /* a condition for the preprocessor, without which its body is empty; or NULL */
    Block body;
};

typedef enum {
    DECL_HEADING,   /* comment */
    DECL_CONSTANTS, /* enum { members } */
    DECL_STRUCT,    /* typedef struct { members } name */
    DECL_FUNCTION,
    DECL_PROTOTYPE,
} DeclKind;

typedef struct {
    DeclKind kind;
    const char *comment;
    const char *name;
    Symbols members;
    Function *function;
    const char *before, *after; /* lines for the preprocessor, or NULL */
    Span origin, printed;
} Decl;

/* One file. */
typedef struct Unit {
    Arena *arena;
    Map taken; /* the names at file scope */
    VEC(Decl *) decls;
    VEC(const Primitive *) primitives; /* those in use, once the unit is pruned */
} Unit;

/* Removes whatever nothing uses, so that lowering may define freely, and lists the primitives. */
void prune_unit(Unit *unit);

/* What statements do to shared memory, as their primitives' rows declare it. */
typedef struct {
    const Buffer *buffer;
    Touch touch;
    Proxy proxy;
} Access;

typedef struct {
    VEC(Access *) accesses;
    bool barrier, release; /* whether it has each kind of Handoff */
} Effects;

/* Those of the statement's own expressions, with every function that they call. */
Effects own_effects(Arena *arena, const Stmt *stmt);

/* Puts a proxy fence wherever ordinary accesses to a buffer are followed by asynchronous ones. */
void insert_fences(Arena *arena, Function *kernel, FenceForm form);

/* The definitions of the unit's primitives, as they stand at the top of the file. */
void print_primitives(Text *out, const Unit *unit);

/* With `show_effects`, each access to shared memory is annotated, for --dump=kernel. */
void print_unit(Text *out, const Unit *unit, bool show_effects);

#endif
