/* Gives the simulator a clock, for the tests of `evtc tune`. Each library that it is linked into
 * says that its kernel takes MOCK_MICROSECONDS. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier): for dladdr */
#include "evt_device.h"

#include <dlfcn.h>
#include <stdio.h>

#ifndef MOCK_MICROSECONDS
#define MOCK_MICROSECONDS 1
#endif

const double mock_microseconds = MOCK_MICROSECONDS;

static double seconds_of(evt_launcher launcher) {
    Dl_info place;
    dladdr(__extension__(void *) launcher, &place);
    void *library = dlopen(place.dli_fname, RTLD_NOW | RTLD_NOLOAD);
    return *(const double *)dlsym(library, "mock_microseconds") * 1e-6;
}

/* The last set is launched too, to show that its arguments are sound. */
evt_status evt_race(evt_contender *contenders, int count, int rounds) {
    for (int i = 0; i < count; i++) contenders[i].seconds = seconds_of(contenders[i].launcher);
    fprintf(stderr, "mock race: %d rounds, %d sets\n", rounds, contenders->sets);
    return contenders->launcher(contenders->args[contenders->sets - 1], NULL);
}
