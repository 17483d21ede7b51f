/* Which words of a workspace no kernel of this call has written. A launch keeps nothing for the
 * next, so the workspace itself holds the answer: its contents never matter to a caller. */
#ifndef EVT_SIM_WORKSPACE_H
#define EVT_SIM_WORKSPACE_H

#include "evt/launch.h"

void evt_sim_poison_workspace(const evt_tensor *workspace);

/* Whether any whole word among these bytes is as evt_sim_poison_workspace left it. */
bool evt_sim_workspace_has_poison(const evt_tensor *workspace, size_t offset, size_t bytes);

#endif
