/* Builds kernel IR with code that reads like the code it makes. Its short names are for this folder
 * and for lowering alone.
 *
 * Upper-case control flow (IF, FOR) runs on the GPU; lower-case runs in the compiler. Arithmetic
 * takes Vals or plain integers, and folds as it goes. Never leave a scope macro by break or
 * return. */
#ifndef KERNEL_BUILDER_H
#define KERNEL_BUILDER_H

#include "kernel/ir.h"

/* An expression or, if that is NULL, an integer. */
typedef struct {
    const Expr *expr;
    int64_t immediate;
} Val;

typedef struct {
    Arena *arena;
    Unit *unit;
    const char *prefix; /* of file-scope names, when several kernels share the file */
    Function *function;
    VEC(struct OpenBlock *) open;
    const struct OpenBlock *closed; /* the latest */
} Builder;

/* ---- Values ---- */

static inline Val val_itself(Val value) {
    return value;
}

static inline Val val_immediate(int64_t value) {
    return (Val){NULL, value};
}

#define VAL(x) _Generic((x), Val : val_itself, default : val_immediate)(x)

/* Up to ten arguments as an array of Vals, followed by their number. */
#define VALS(...) (const Val[]){MAP_VAL(__VA_ARGS__)}, ARGUMENT_COUNT(__VA_ARGS__)
#define ARGUMENT_COUNT(...) ELEVENTH(__VA_ARGS__, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0)
#define ELEVENTH(a, b, c, d, e, f, g, h, i, j, k, ...) k
#define MAP_VAL(...) ELEVENTH(__VA_ARGS__, V10, V9, V8, V7, V6, V5, V4, V3, V2, V1, 0)(__VA_ARGS__)
#define V1(x) VAL(x)
#define V2(x, ...) VAL(x), V1(__VA_ARGS__)
#define V3(x, ...) VAL(x), V2(__VA_ARGS__)
#define V4(x, ...) VAL(x), V3(__VA_ARGS__)
#define V5(x, ...) VAL(x), V4(__VA_ARGS__)
#define V6(x, ...) VAL(x), V5(__VA_ARGS__)
#define V7(x, ...) VAL(x), V6(__VA_ARGS__)
#define V8(x, ...) VAL(x), V7(__VA_ARGS__)
#define V9(x, ...) VAL(x), V8(__VA_ARGS__)
#define V10(x, ...) VAL(x), V9(__VA_ARGS__)

const Expr *expr_of(Arena *arena, Val value);
bool is_known(Val value, int64_t as);

/* A known value as a bare number, and any other as it is. */
Val plain(Val value);

/* Whether `part` is known to divide `whole`. */
#define divides(part, whole) is_known(rem(whole, part), 0)

/* Whether two values are written alike, in the same symbols. */
bool same_val(Val first, Val second);

Val unary(Operator op, Val operand);
Val binary(Operator op, Val left, Val right);
#define add(x, y) binary(C_ADD, VAL(x), VAL(y))
#define sub(x, y) binary(C_SUB, VAL(x), VAL(y))
#define mul(x, y) binary(C_MUL, VAL(x), VAL(y))
#define quot(x, y) binary(C_DIV, VAL(x), VAL(y))
#define rem(x, y) binary(C_REM, VAL(x), VAL(y))
#define less(x, y) binary(C_LT, VAL(x), VAL(y))
#define greater(x, y) binary(C_GT, VAL(x), VAL(y))
#define equal(x, y) binary(C_EQ, VAL(x), VAL(y))
#define both(x, y) binary(C_AND, VAL(x), VAL(y))
#define address_of(x) unary(C_ADDRESS, x)

Val real(Builder *b, float value);
Val truth(Builder *b, bool value);
Val string(Builder *b, const char *text);
Val cast(Builder *b, const char *type, Val value);
Val member(Val object, const char *name, const char *type);
Val select_val(Builder *b, Val condition, Val chosen, Val otherwise);
Val element_val(Val array, Val index);
Val list_of(Builder *b, const Val *items, int count);
#define choose(b, condition, x, y) select_val(b, condition, VAL(x), VAL(y))
#define element(array, index) element_val(array, VAL(index))
#define list(b, ...) list_of(b, VALS(__VA_ARGS__))

/* Something that the runtime's header defines, such as EVT_OK or threadIdx.x. */
Val outside(Builder *b, const char *name, const char *type);
Val symbol_val(Arena *arena, Symbol *symbol);

/* The same value, marked as an address within `buffer`. */
Val within(Val address, const Buffer *buffer);

/* The same value, marked as coming from this place in the source. */
Val cited(Val value, Span origin);

/* The same value, which is each of these in one of the variants. */
Val configured(Val value, PerConfig column);

/* The values that it can have, in rising order. If those are not known, `stand_in` is the only
 * one. */
PerConfig cases_of(Builder *b, Val value, int64_t stand_in);

/* The same value, with the type that a macro is known to give. */
Val with_type(Val value, const char *type);

/* A call's value. To make a call for its effect, use DO. */
Val apply_primitive(Builder *b, const Primitive *primitive, const Val *args, int count);
Val apply_id(Builder *b, PrimitiveId id, const Val *args, int count);
Val apply_function(Builder *b, Function *function, const Val *args, int count);
#define apply(b, id, ...) apply_id(b, id, VALS(__VA_ARGS__))
#define apply0(b, id) apply_id(b, id, NULL, 0)
#define invoke(b, function, ...) apply_function(b, function, VALS(__VA_ARGS__))

/* ---- Statements ---- */

void perform(Builder *b, Val call);
#define DO(b, id, ...) perform(b, apply(b, id, __VA_ARGS__))
#define DO0(b, id) perform(b, apply0(b, id))

/* For a primitive whose one argument is part of the instruction: a call for each of its cases. */
void perform_immediate(Builder *b, PrimitiveId id, Val value);

/* Holds in place as much of an array as is needed. */
void pin(Builder *b, Val array);

/* A name for a value. A number, or what already has a name, is returned as it is. */
Val let(Builder *b, const char *name, Val value);
Val let_typed(Builder *b, const char *type, const char *name, Val value);
#define LET(b, name, x) const Val name = let(b, #name, VAL(x))

/* `let`, unless that name is in scope for that value already. So the value must read nothing that
 * changes. */
Val let_once(Builder *b, const char *name, Val value);

/* For a name from the source. It becomes NAME_ROLE if one of lowering's own is in its way. */
Val let_source(Builder *b, const char *type, const char *name, const char *role, Val value);

/* A variable, or an array if it has extents. */
Val variable(Builder *b, const char *type, const char *name, const Val *extents, int rank);
#define ARRAY(b, type, name, ...) variable(b, type, name, VALS(__VA_ARGS__))

/* Gives the variable just declared its first value. */
void initialise(Builder *b, Val value);

/* An array as long as its initialiser. */
Val table(Builder *b, const char *type, const char *name, Val items);

void assign(Builder *b, Val target, Val value);
void give_back(Builder *b, Val value);
void leave(Builder *b);
void leave_loop(Builder *b);
void skip_trip(Builder *b);

/* A comment opens a paragraph. A note ends the line of the latest statement. */
void comment(Builder *b, const char *format, ...) PRINTF(2);
void paragraph(Builder *b);
void note(Builder *b, const char *format, ...) PRINTF(2);

/* Why the latest statement, a barrier or a wait, is there. It goes on from "because". */
void because(Builder *b, const char *reason);

/* The statements under FOR_NODES are there for those nodes. It leaves no trace in the code. */
void open_nodes(Builder *b, Nodes nodes);
#define FOR_NODES(b, nodes) for (open_nodes(b, nodes); in_block(b);)
#define FOR_NODE(b, node) FOR_NODES (b, just_node((b)->arena, node))

/* A branch that is known, or a loop of one trip, leaves only its body or nothing. */
void open_if(Builder *b, Val condition);
void open_else(Builder *b);
void open_scope(Builder *b);
Val open_for(Builder *b, const char *name, Val first, Val limit, Val step, Unroll unroll);
Val open_endless_for(Builder *b, const char *name);

/* True when a block has just been opened. Asked again, it closes the block and is false. */
bool in_block(Builder *b);

/* NOLINTBEGIN(bugprone-macro-parentheses): `i` is being declared */
#define IF(b, condition) for (open_if(b, condition); in_block(b);)
#define ELSE(b) for (open_else(b); in_block(b);)
#define SCOPE(b) for (open_scope(b); in_block(b);)
#define FOR_STEP(b, i, first, limit, step, unroll)                                 \
    for (const Val i = open_for(b, #i, VAL(first), VAL(limit), VAL(step), unroll); \
         (void)i, in_block(b);)
#define ENDLESS_FOR(b, i) for (const Val i = open_endless_for(b, #i); in_block(b);)
/* NOLINTEND(bugprone-macro-parentheses) */
#define FOR(b, i, limit) FOR_STEP (b, i, 0, limit, 1, UNROLL_OPEN)
#define UNROLLED_FOR(b, i, limit) FOR_STEP (b, i, 0, limit, 1, UNROLL_ALWAYS)

/* ---- Declarations ---- */

/* A file-scope name like `wanted` that is still free. */
const char *claim_name(Builder *b, const char *wanted);

Decl *add_decl(Builder *b, DeclKind kind, const char *comment);
Symbol *add_constant(Builder *b, Decl *constants, const char *name, Val value, const char *note);

/* `name` is changed if the struct already has such a member. */
Symbol *add_member(Builder *b, Decl *structure, const char *type, const char *name,
                   const char *note);

/* Statements go into this function from now on. */
Function *begin_function(Builder *b, FunctionKind kind, const char *result, const char *name,
                         const char *comment);
Val parameter(Builder *b, const char *type, const char *name);
Val array_parameter(Builder *b, const char *type, const char *name, const Val *extents, int rank);

#endif
