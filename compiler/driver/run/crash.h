/* A kernel's code runs in this process, so a mistake in its plain C takes evtc down with it. */
#ifndef DRIVER_RUN_CRASH_H
#define DRIVER_RUN_CRASH_H

/* From here on, a crash is blamed on the file `name`, and ends evtc with EXIT_FAILED. */
void catch_crashes(const char *name);

/* Gives crashes back to whatever handled them before. */
void stop_catching_crashes(void);

#endif
