/* Builds statements and declarations. */
#include "kernel/builder.h"

#include "base/c_names.h"

#include <ctype.h>

typedef struct OpenBlock {
    Block *block; /* NULL if it can never run, and is not built */
    Nodes serves;
    bool entered, is_branch;
} OpenBlock;

static Block *current_block(const Builder *b) {
    return b->open.count ? LAST(b->open)->block : &b->function->body;
}

static Nodes served(const Builder *b) {
    return b->open.count ? LAST(b->open)->serves : (Nodes){0};
}

static Stmt *emit(Builder *b, Stmt stmt) {
    Block *block = current_block(b);
    stmt.serves = served(b);
    PUSH(b->arena, *block, arena_copy(b->arena, &stmt, sizeof stmt));
    return LAST(*block);
}

static Stmt *latest(const Builder *b) {
    return LAST(*current_block(b));
}

/* ---- Simple statements ---- */

void perform(Builder *b, Val call) {
    emit(b, (Stmt){STMT_CALL, .value = call.expr});
}

void perform_immediate(Builder *b, PrimitiveId id, Val value) {
    const PerConfig cases = cases_of(b, value, 0);
    for (int i = 0; i < cases.count; i++)
        IF (b, equal(value, cases.items[i])) DO(b, id, cases.items[i]);
}

/* Pinning the rest would keep it in registers. */
void pin(Builder *b, Val array) {
    const Exprs needed = array.expr->symbol->needed;
    Val args[3] = {array};
    bool is_whole = true;
    for (int i = 0; i < needed.count; i++) {
        args[1 + i] = (Val){needed.items[i], 0};
        is_whole &= needed.items[i]->known;
    }
    perform(b, apply_id(b, is_whole ? P_EVT_PIN : P_EVT_PIN_PART, args,
                        is_whole ? 1 : 1 + needed.count));
}

Val let_typed(Builder *b, const char *type, const char *name, Val value) {
    const Expr *expr = expr_of(b->arena, value);
    Symbol *symbol = MAKE(b->arena, Symbol, name, type, .buffer = expr->buffer);
    emit(b, (Stmt){STMT_LET, .symbol = symbol, .value = expr});
    return symbol_val(b->arena, symbol);
}

Val let(Builder *b, const char *name, Val value) {
    if (!value.expr || value.expr->kind == EXPR_SYMBOL) return value;
    return let_typed(b, value.expr->type, name, value);
}

static const Stmt *find_let(Block block, const char *name, Val value) {
    EACH (stmt, block)
        if (stmt->kind == STMT_LET && same(stmt->symbol->name, name) &&
            same_val((Val){stmt->value, 0}, value))
            return stmt;
    return NULL;
}

Val let_once(Builder *b, const char *name, Val value) {
    const Stmt *earlier = find_let(b->function->body, name, value);
    EACH (open, b->open)
        if (!earlier) earlier = find_let(*open->block, name, value);
    return earlier ? symbol_val(b->arena, earlier->symbol) : let(b, name, value);
}

Val let_source(Builder *b, const char *type, const char *name, const char *role, Val value) {
    const Val named = let_typed(b, type, name, value);
    named.expr->symbol->role = role;
    return named;
}

static Symbol *new_array(Builder *b, const char *type, const char *name, const Val *extents,
                         int rank) {
    Symbol *symbol = MAKE(b->arena, Symbol, .name = name, .type = type);
    for (int i = 0; i < rank; i++) {
        const Expr *extent = expr_of(b->arena, extents[i]);
        PUSH(b->arena, symbol->needed, extent);
        const PerConfig cases = cases_of(b, extents[i], 0);
        if (extent->per_config.count) extent = expr_of(b->arena, VAL(LAST(cases)));
        PUSH(b->arena, symbol->extents, extent);
    }
    return symbol;
}

Val variable(Builder *b, const char *type, const char *name, const Val *extents, int rank) {
    Symbol *symbol = new_array(b, type, name, extents, rank);
    emit(b, (Stmt){STMT_VARIABLE, .symbol = symbol});
    return symbol_val(b->arena, symbol);
}

void initialise(Builder *b, Val value) {
    latest(b)->value = expr_of(b->arena, value);
}

Val table(Builder *b, const char *type, const char *name, Val items) {
    const Val array = let_typed(b, type, name, items);
    PUSH(b->arena, latest(b)->symbol->extents, NULL);
    return array;
}

void assign(Builder *b, Val target, Val value) {
    emit(b, (Stmt){STMT_ASSIGN, .target = target.expr, .value = expr_of(b->arena, value)});
}

void give_back(Builder *b, Val value) {
    emit(b, (Stmt){STMT_RETURN, .value = expr_of(b->arena, value)});
}

void leave(Builder *b) {
    emit(b, (Stmt){.kind = STMT_RETURN});
}

void leave_loop(Builder *b) {
    emit(b, (Stmt){.kind = STMT_BREAK});
}

void skip_trip(Builder *b) {
    emit(b, (Stmt){.kind = STMT_CONTINUE});
}

void comment(Builder *b, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    emit(b, (Stmt){STMT_COMMENT, .text = vformat(b->arena, format, arguments)});
    va_end(arguments);
}

void paragraph(Builder *b) {
    emit(b, (Stmt){.kind = STMT_COMMENT});
}

void note(Builder *b, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    latest(b)->text = vformat(b->arena, format, arguments);
    va_end(arguments);
}

void because(Builder *b, const char *reason) {
    latest(b)->reason = reason;
}

/* ---- Blocks ---- */

static void open_block(Builder *b, Block *block) {
    PUSH(b->arena, b->open, MAKE(b->arena, OpenBlock, block, served(b)));
}

void open_nodes(Builder *b, Nodes nodes) {
    open_block(b, current_block(b));
    LAST(b->open)->serves = nodes;
}

void open_if(Builder *b, Val condition) {
    if (condition.expr)
        open_block(b, &emit(b, (Stmt){STMT_IF, .value = condition.expr})->body);
    else
        open_block(b, condition.immediate ? current_block(b) : NULL);
    LAST(b->open)->is_branch = true;
}

void open_scope(Builder *b) {
    open_block(b, &emit(b, (Stmt){.kind = STMT_SCOPE})->body);
}

void open_else(Builder *b) {
    if (!b->closed || !b->closed->is_branch) BUG("ELSE must follow an IF");
    const Block *then = b->closed->block;
    const bool is_folded = !then || then == current_block(b);
    open_block(b, !is_folded ? &latest(b)->otherwise : then ? NULL : current_block(b));
}

static const char *counter_type(const Expr *from, const Expr *to) {
    if (same(to->type, T_U64)) return T_U64;
    return same(to->type, T_INT) && same(from->type, T_INT) ? T_INT : T_U32;
}

Val open_for(Builder *b, const char *name, Val first, Val limit, Val step, Unroll unroll) {
    if (is_known(less(add(first, step), limit), 0)) {
        open_if(b, less(first, limit));
        LAST(b->open)->is_branch = false;
        return first;
    }
    const Expr *from = expr_of(b->arena, first), *to = expr_of(b->arena, limit);
    Symbol *counter = MAKE(b->arena, Symbol, .name = name, .type = counter_type(from, to));
    open_block(b, &emit(b, (Stmt){STMT_FOR, .symbol = counter, .value = from, .limit = to,
                                  .step = expr_of(b->arena, step), .unroll = unroll})
                       ->body);
    return symbol_val(b->arena, counter);
}

Val open_endless_for(Builder *b, const char *name) {
    Symbol *counter = MAKE(b->arena, Symbol, .name = name, .type = T_U32);
    open_block(b, &emit(b, (Stmt){STMT_FOR, .symbol = counter, .value = expr_of(b->arena, VAL(0)),
                                  .step = expr_of(b->arena, VAL(1))})
                       ->body);
    return symbol_val(b->arena, counter);
}

bool in_block(Builder *b) {
    OpenBlock *open = LAST(b->open);
    if (open->block && !open->entered) return open->entered = true;
    b->closed = open;
    b->open.count--;
    return false;
}

/* ---- Declarations ---- */

const char *claim_name(Builder *b, const char *wanted) {
    const bool shouts = isupper((unsigned char)wanted[0]);
    const char *name =
        format(b->arena, "%s%s", shouts ? upper_case(b->arena, b->prefix) : b->prefix, wanted);
    while (map_get(&b->unit->taken, name) || is_primitive_name(name) || c_owns_global_name(name))
        name = format(b->arena, "%s_", name);
    map_put(&b->unit->taken, name, b->unit);
    return name;
}

Decl *add_decl(Builder *b, DeclKind kind, const char *comment) {
    PUSH(b->arena, b->unit->decls, MAKE(b->arena, Decl, .kind = kind, .comment = comment));
    return LAST(b->unit->decls);
}

Symbol *add_constant(Builder *b, Decl *constants, const char *name, Val value, const char *note) {
    Symbol *symbol = MAKE(b->arena, Symbol, claim_name(b, upper_case(b->arena, name)), T_INT,
                          .value = expr_of(b->arena, value), .note = note);
    PUSH(b->arena, constants->members, symbol);
    return symbol;
}

static bool has_member(const Decl *structure, const char *name) {
    EACH (member, structure->members)
        if (same(member->name, name)) return true;
    return false;
}

Symbol *add_member(Builder *b, Decl *structure, const char *type, const char *name,
                   const char *note) {
    while (has_member(structure, name) || c_owns_name(name)) name = format(b->arena, "%s_", name);
    PUSH(b->arena, structure->members, MAKE(b->arena, Symbol, name, type, .note = note));
    return LAST(structure->members);
}

/* An exported function's name is part of the kernel's interface, and is already taken for it. */
Function *begin_function(Builder *b, FunctionKind kind, const char *result, const char *name,
                         const char *comment) {
    if (b->open.count) BUG("a block is still open at %s", name);
    Symbol *symbol =
        MAKE(b->arena, Symbol, .name = kind == FUNCTION_EXPORTED ? name : claim_name(b, name),
             .type = result);
    b->function = MAKE(b->arena, Function, .kind = kind, .symbol = symbol);
    add_decl(b, DECL_FUNCTION, comment)->function = b->function;
    return b->function;
}

Val array_parameter(Builder *b, const char *type, const char *name, const Val *extents, int rank) {
    PUSH(b->arena, b->function->parameters, new_array(b, type, name, extents, rank));
    return symbol_val(b->arena, LAST(b->function->parameters));
}

Val parameter(Builder *b, const char *type, const char *name) {
    return array_parameter(b, type, name, NULL, 0);
}
