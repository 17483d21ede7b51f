/* The const and fn items: the prelude's, the rules of ops.def, and the file's own. */
#include "grad/derivation.h"

/* Each row's gradients become a fn whose body is their list. */
static const Program *parse_op_rules(Diags *diags) {
    Text text = {.arena = diags->arena};
    for (int op = 0; op < OP_COUNT; op++) {
        const OpInfo *info = op_info(op);
        if (info->gradients)
            append(&text, "fn _d_%s(%.*sr, g) = [%s]\n", info->mnemonic, 3 * info->arity,
                   "x, y, z, ", info->gradients);
    }
    return parse_program(
        diags, MAKE(diags->arena, Source, "ops.def", text_string(&text), (int)text.length));
}

static void add_items(Map *items, const Program *program) {
    EACH (item, program->items)
        if (item->type != ITEM_KERNEL) map_put(items, item->name.text, item);
}

static bool is_built_in(const Library *library, const char *name) {
    static const char *const constants[] = {"inf", "nan", "true", "false"};
    for (int i = 0; i < COUNT(constants); i++)
        if (same(name, constants[i])) return true;
    return is_builtin_function(name) || (name[0] != '_' && map_get(&library->prelude, name));
}

bool is_spoken_for(const Library *library, const char *name) {
    return is_built_in(library, name) || map_get(&library->file, name) ||
           map_get(&library->renamed, format(library->diags->arena, "=%s", name));
}

/* A derivative may call the built-in function that an item hides, so the item gives way. */
Library open_library(Diags *diags, const GradRequest *request) {
    Arena *arena = diags->arena;
    Library library = {diags, request, {.arena = arena}, {.arena = arena}, {.arena = arena}};
    add_items(&library.file, request->program);
    add_items(&library.prelude, parse_prelude(diags));
    add_items(&library.prelude, parse_op_rules(diags));
    EACH (item, request->program->items) {
        if (item->type == ITEM_KERNEL || !is_built_in(&library, item->name.text)) continue;
        char *name = format(arena, "%s_", item->name.text);
        while (strstr(diags->source->text, name)) name = format(arena, "%s_", name);
        map_put(&library.renamed, item->name.text, name);
        map_put(&library.renamed, format(arena, "=%s", name), name);
    }
    return library;
}

const char *item_name(const Library *library, const char *name) {
    const char *renamed = map_get(&library->renamed, name);
    return renamed ? renamed : name;
}

const char *defined_as(const Library *library, const char *name) {
    const char *value = NULL;
    EACH (define, library->request->defines)
        if (same(define->name, name)) value = define->value;
    return value;
}

bool find_dtype(const Library *library, const char *name, Dtype *dtype) {
    const Item *item = map_get(&library->file, name);
    dtype->name = item_name(library, name);
    if (!item) return dtype_find(name, &dtype->id);
    Dtype named;
    if (item->type != ITEM_CONST || item->value->type != TERM_NAME ||
        !find_dtype(library, item->value->word.text, &named))
        return false;
    dtype->id = named.id;
    return !defined_as(library, name) || dtype_find(defined_as(library, name), &dtype->id);
}

const char *copied_text(const Library *library, Span span) {
    Arena *arena = library->diags->arena;
    Text text = {.arena = arena};
    for (const char *at = source_text(arena, library->diags->source, span); *at;) {
        const int length = max_int(name_length(at), 1);
        append(&text, "%s", item_name(library, format(arena, "%.*s", length, at)));
        at += length;
    }
    return text_string(&text);
}

/* -D does not narrow a const's kind. */
static const char *constant_text(Library *library, const Item *item) {
    const char *value = defined_as(library, item->name.text);
    if (!value) return copied_text(library, item->value->span);
    if (find_dtype(library, item->name.text, &(Dtype){0})) return value;
    const Kind kind = declared_kind(library, item);
    const bool is_float = !strpbrk(value, "xX") && strpbrk(value, ".n");
    if (is_float || kind < KIND_LONG) return value;
    return format(library->diags->arena, "%s(%s)", kind_name(kind), value);
}

const char *items_text(Library *library) {
    Text text = {.arena = library->diags->arena};
    EACH (item, library->request->program->items) {
        if (item->type == ITEM_CONST)
            append(&text, "const %s = %s\n", item_name(library, item->name.text),
                   constant_text(library, item));
        if (item->type == ITEM_FN)
            append(&text, "fn %s\n",
                   copied_text(library, span_join(item->name.span, item->value->span)));
    }
    return text_string(&text);
}
