/* The GPUs that code is generated for. */
#ifndef TARGET_TARGETS_H
#define TARGET_TARGETS_H

#include "plan/target.h"

typedef enum {
    TARGET_SM_90A, /* Hopper alone: TMA and wgmma */
    TARGET_SM_80,  /* every GPU since Ampere: cp.async and mma.sync */
} TargetId;

extern const Target sm90_target, sm80_target;

static inline const Target *target_of(TargetId id) {
    return id == TARGET_SM_80 ? &sm80_target : &sm90_target;
}

#endif
