#include "kernel/effects.h"

static void add_block(Arena *arena, Effects *effects, Block block);

static void add_primitive(Arena *arena, Effects *effects, const Expr *call) {
    const Primitive *primitive = call->primitive;
    effects->barrier |= primitive->handoff == HANDOFF_BARRIER;
    effects->release |= primitive->handoff == HANDOFF_RELEASE;
    for (int i = 0; i < min_int(call->args.count, MAX_PARAMS); i++) {
        const Touch touch = primitive->params[i].touch;
        const Buffer *buffer = call->args.items[i]->buffer;
        if (touch == TOUCH_NONE) continue;
        if (!buffer) BUG("%s is given an address in no known buffer", primitive->name);
        PUSH(arena, effects->accesses, MAKE(arena, Access, buffer, touch, primitive->proxy));
    }
}

static void add_expr(Arena *arena, Effects *effects, const Expr *expr) {
    if (!expr) return;
    EACH (arg, expr->args) add_expr(arena, effects, arg);
    if (expr->primitive) add_primitive(arena, effects, expr);
    if (expr->function) add_block(arena, effects, expr->function->body);
}

static void add_block(Arena *arena, Effects *effects, Block block) {
    EACH (stmt, block) {
        add_expr(arena, effects, stmt->value);
        add_block(arena, effects, stmt->body);
        add_block(arena, effects, stmt->otherwise);
    }
}

Effects own_effects(Arena *arena, const Stmt *stmt) {
    Effects effects = {0};
    add_expr(arena, &effects, stmt->value);
    return effects;
}

Effects all_effects(Arena *arena, const Stmt *stmt) {
    Effects effects = own_effects(arena, stmt);
    add_block(arena, &effects, stmt->body);
    add_block(arena, &effects, stmt->otherwise);
    return effects;
}
