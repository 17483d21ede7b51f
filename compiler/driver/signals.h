/* Ctrl-C and its like are held back for as long as a temporary file exists, and take effect once
 * it is gone. So no handler has to know what to remove. */
#ifndef DRIVER_SIGNALS_H
#define DRIVER_SIGNALS_H

#include <stdbool.h>

/* From now on, Ctrl-C says what became of the files before it ends the process, and a write past
 * `ulimit -f` fails as one to a full disk does. */
void set_up_signals(void);

/* These pair up, and may nest. A program that is started in between gets signals as usual. */
void hold_signals(void);
void release_signals(void);

/* Whether one is being held, so that no more work should be started. */
bool is_interrupted(void);

#endif
