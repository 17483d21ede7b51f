#include "gpu/context.h"

static CUresult identify_current(const evt_driver *driver, evt_context *context) {
    *context = (evt_context){.is_current = true};
    const CUresult result = driver->current_context(&context->handle);
    if (result != CUDA_SUCCESS) return result;
    if (!context->handle) return CUDA_ERROR_INVALID_CONTEXT;
    return driver->id_of_context(context->handle, &context->id);
}

/* A thread's first CUDA call finds no context, and nor does the first after a reset. Binding one
 * before every call would instead displace any that the caller has made current. */
static evt_status find_current(const char *who, const evt_driver *driver, evt_context *context) {
    CUresult result = identify_current(driver, context);
    if (result == CUDA_ERROR_NOT_INITIALIZED || result == CUDA_ERROR_INVALID_CONTEXT ||
        result == CUDA_ERROR_CONTEXT_IS_DESTROYED) {
        int device = 0;
        EVT_TRY(EVT_CUDA(who, cudaGetDevice, &device));
        EVT_TRY(EVT_CUDA(who, cudaSetDevice, device));
        result = identify_current(driver, context);
    }
    return evt_driver_status(who, "cuCtxGetId", result);
}

static bool is_default(evt_stream stream) {
    return !stream || stream == cudaStreamLegacy || stream == cudaStreamPerThread;
}

/* The current context stands in if the stream has no answer, or if asking would spoil a capture. */
evt_status evt_find_context(const char *who, evt_stream stream, evt_context *context) {
    const evt_driver *driver;
    EVT_TRY(evt_find_driver(who, &driver));
    EVT_TRY(find_current(who, driver, context));
    if (is_default(stream)) return EVT_OK;
    enum cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    EVT_TRY(EVT_CUDA(who, cudaStreamIsCapturing, stream, &capture));
    evt_context other = {0};
    if (capture == cudaStreamCaptureStatusNone &&
        driver->context_of_stream(stream, &other.handle) == CUDA_SUCCESS &&
        other.handle != context->handle &&
        driver->id_of_context(other.handle, &other.id) == CUDA_SUCCESS)
        *context = other;
    return EVT_OK;
}

evt_status evt_enter_context(const char *who, const evt_context *context) {
    if (context->is_current) return EVT_OK;
    const evt_driver *driver;
    EVT_TRY(evt_find_driver(who, &driver));
    return evt_driver_status(who, "cuCtxPushCurrent", driver->push_context(context->handle));
}

evt_status evt_leave_context(const char *who, const evt_context *context) {
    if (context->is_current) return EVT_OK;
    const evt_driver *driver;
    CUcontext left;
    EVT_TRY(evt_find_driver(who, &driver));
    return evt_driver_status(who, "cuCtxPopCurrent", driver->pop_context(&left));
}
