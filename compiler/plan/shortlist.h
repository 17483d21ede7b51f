/* Schedules that are worth timing. Each is the text of a `schedule` block, for the plan that does
 * most of the kernel's work. `sizes` go by Dim.index, and `graph` is as checked. */
#ifndef PLAN_SHORTLIST_H
#define PLAN_SHORTLIST_H

#include "plan/facts.h"

typedef struct Survey Survey;
typedef VEC(const char *) ScheduleTexts;

/* Rates every plan that can run. Those of `own`, the compiler's choices, get a head start. */
Survey *survey_kernel(Arena *arena, const Graph *graph, const Target *target, const int64_t *sizes,
                      const Strategies *own);

/* The most promising one that is left, or NULL. */
const char *next_schedule(Survey *survey);

/* Says that the last one will be timed. The model is rough, so its like now count for less. */
void accept_schedule(Survey *survey);

/* Those that differ from a strategy's written schedule in one setting, the likeliest gain first. */
ScheduleTexts nearby_schedules(Arena *arena, const Graph *graph, const Target *target,
                               const int64_t *sizes, const Strategy *strategy);

const Plan *main_plan(const Strategy *strategy, const int64_t *sizes);

#endif
