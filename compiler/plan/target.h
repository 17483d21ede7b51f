/* The GPUs that code is generated for. */
#ifndef PLAN_TARGET_H
#define PLAN_TARGET_H

typedef enum {
    TARGET_SM_90A, /* Hopper alone: bulk copies and wgmma */
    TARGET_SM_80,  /* every GPU since Ampere: cp.async and mma.sync */
} Target;

#endif
