/* What the printer's parts share. Private to this folder. */
#ifndef KERNEL_PRINT_H
#define KERNEL_PRINT_H

#include "kernel/ir.h"

const char *expr_text(Arena *arena, const Expr *expr);

#endif
