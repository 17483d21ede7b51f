/* Removes what nothing uses. Every name is declared before its uses, so one backward walk does. */
#include "kernel/builder.h"

typedef struct {
    Unit *unit;
    Map primitives;                  /* those in use, by name */
    VEC(const Primitive *) unlisted; /* those of them that were made on demand */
} Pruner;

static void use_primitive(Pruner *pruner, const Primitive *primitive) {
    if (map_get(&pruner->primitives, primitive->name)) return;
    map_put(&pruner->primitives, primitive->name, pruner);
    if (primitive->id == P_NONE) PUSH(pruner->unit->arena, pruner->unlisted, primitive);
    EACH_PRIMITIVE (row)
        if (primitive_calls(primitive, row)) use_primitive(pruner, row);
}

static void use(Pruner *pruner, const Expr *expr);

static void use_symbol(Pruner *pruner, Symbol *symbol) {
    if (symbol->used) return;
    symbol->used = true;
    use(pruner, symbol->value);
    EACH (extent, symbol->extents) use(pruner, extent);
}

/* A function has been pruned by the time its callers are, and its unused parameters are known. */
static void use(Pruner *pruner, const Expr *expr) {
    if (!expr) return;
    if (expr->symbol) use_symbol(pruner, expr->symbol);
    if (expr->primitive) use_primitive(pruner, expr->primitive);
    for (int i = 0; i < expr->args.count; i++)
        if (!expr->function || expr->function->parameters.items[i]->used)
            use(pruner, expr->args.items[i]);
}

/* `if (a) if (b)` becomes `if (a && b)`. */
static void merge_conditions(Stmt *outer) {
    if (outer->kind != STMT_IF || !is_just(outer->body, STMT_IF)) return;
    const Stmt *inner = outer->body.items[0];
    if (outer->otherwise.count || inner->otherwise.count) return;
    outer->value = both(((Val){outer->value, 0}), ((Val){inner->value, 0})).expr;
    outer->body = inner->body;
}

static void prune_block(Pruner *pruner, Block *block) {
    int kept = block->count;
    for (int at = block->count - 1; at >= 0; at--) {
        Stmt *stmt = block->items[at];
        if ((stmt->kind == STMT_LET || stmt->kind == STMT_VARIABLE) && !stmt->symbol->used)
            continue;
        prune_block(pruner, &stmt->otherwise);
        prune_block(pruner, &stmt->body);
        merge_conditions(stmt);
        use(pruner, stmt->target);
        use(pruner, stmt->value);
        use(pruner, stmt->limit);
        use(pruner, stmt->step);
        block->items[--kept] = stmt;
    }
    if (kept)
        memmove(block->items, block->items + kept, (size_t)(block->count - kept) * sizeof(Stmt *));
    block->count -= kept;
}

static void drop_unused_constants(Symbols *constants) {
    int kept = 0;
    EACH (constant, *constants)
        if (constant->used) constants->items[kept++] = constant;
    constants->count = kept;
}

static void list_primitives(const Pruner *pruner) {
    Unit *unit = pruner->unit;
    EACH_PRIMITIVE (row)
        if (map_get(&pruner->primitives, row->name)) PUSH(unit->arena, unit->primitives, row);
    EACH (primitive, pruner->unlisted) PUSH(unit->arena, unit->primitives, primitive);
}

void prune_unit(Unit *unit) {
    Pruner pruner = {unit, {.arena = unit->arena}};
    EACH (decl, unit->decls) {
        if (decl->kind != DECL_FUNCTION) continue;
        use(&pruner, decl->function->threads);
        prune_block(&pruner, &decl->function->body);
    }
    EACH (decl, unit->decls)
        if (decl->kind == DECL_CONSTANTS) drop_unused_constants(&decl->members);
    list_primitives(&pruner);
}
