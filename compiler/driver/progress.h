/* A line on standard error that says how far a long job has come. */
#ifndef DRIVER_PROGRESS_H
#define DRIVER_PROGRESS_H

/* On a terminal, each call replaces the line. Elsewhere a stage gets one line, when `done` is 0. */
void show_progress(const char *stage, int done, int total);

/* Makes way for other output. */
void erase_progress(void);

#endif
