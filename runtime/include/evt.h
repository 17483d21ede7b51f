/* The evt runtime, as callers of a generated kernel see it. */
#ifndef EVT_H
#define EVT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EVT_VERSION "0.1.0"

#ifdef __cplusplus
#define EVT_API extern "C"
#else
#define EVT_API extern
#endif

typedef enum {
    EVT_OK = 0,
    EVT_BAD_ARGUMENT, /* refused before anything was written */
    EVT_BAD_DEVICE,   /* no GPU, or one that cannot run this kernel */
    EVT_CUDA_ERROR,   /* a CUDA call failed */
    EVT_HAZARD,       /* the simulator found a race, a deadlock or an illegal access */
    EVT_NO_MEMORY,
    EVT_BAD_RUNTIME, /* the library is not the one whose headers the kernel was built with */
    EVT_STOPPED,     /* the simulator was told to stop, by evt_sim_stop_when */
} evt_status;

/* The same type as cudaStream_t. The simulator takes NULL. */
typedef struct CUstream_st *evt_stream;

/* nvcc's --default-stream per-thread defines this macro, and a NULL stream then means the thread's
 * own. What counts is how the caller is compiled, so a function that takes a stream is declared as
 * an inline one, which says so to the real one. The labels keep their symbols apart. */
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
#define EVT_PER_THREAD(stream) ((stream) ? (stream) : (evt_stream)2) /* cudaStreamPerThread */
#define EVT_PER_THREAD_FUNCTION(name, parameters, arguments)                   \
    EVT_API evt_status evt_real_##name parameters __asm__(#name);              \
    static inline evt_status name parameters __asm__("evt_per_thread_" #name); \
    __attribute__((unused)) static inline evt_status name parameters {         \
        return evt_real_##name arguments;                                      \
    }
#define EVT_PER_THREAD_LAUNCHER(name, args_type)                              \
    EVT_PER_THREAD_FUNCTION(name, (const args_type *args, evt_stream stream), \
                            (args, EVT_PER_THREAD(stream)))
#endif

/* What went wrong in this thread's last failed call. Valid until its next one. */
EVT_API const char *evt_last_error(void);

#endif
