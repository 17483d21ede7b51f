/* Schedules that are worth timing. Each is the text of a `schedule` block, for the plan that does
 * most of the kernel's work. `sizes` go by Dim.index, and `graph` is as checked. */
#ifndef PLAN_SHORTLIST_H
#define PLAN_SHORTLIST_H

#include "plan/facts.h"

typedef struct Shortlist Shortlist;
typedef VEC(const char *) ScheduleTexts;

/* Rates every plan that can run. Those of `own`, the compiler's choices, get a head start. */
Shortlist *make_shortlist(Arena *arena, const Graph *graph, const Target *target,
                          const int64_t *sizes, const Variants *own);

/* The most promising one that is left, or NULL. */
const char *next_schedule(Shortlist *shortlist);

/* Says that the last one will be timed. The model is rough, so its like now count for less. */
void accept_schedule(Shortlist *shortlist);

/* Those that differ from a variant's written schedule in one setting, the likeliest gain first. */
ScheduleTexts nearby_schedules(Arena *arena, const Graph *graph, const Target *target,
                               const int64_t *sizes, const Variant *variant);

const Plan *main_plan(const Variant *variant, const int64_t *sizes);

#endif
