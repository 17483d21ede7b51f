/* The vocabulary of generated kernels, for nvcc. sim.h gives the same names to a C compiler. */
#ifndef EVT_GPU_H
#define EVT_GPU_H

#define EVT_DEVICE static __device__ __forceinline__
#define EVT_HOST_DEVICE static __host__ __device__ __forceinline__
#define EVT_UNROLL _Pragma("unroll")
#define EVT_NO_UNROLL _Pragma("unroll 1")
#define EVT_UNROLL_8 _Pragma("unroll 8")

/* The head of a kernel's definition. Its one parameter is a struct, whose address may be taken. */
#define EVT_KERNEL(name, threads, type, params) EVT_KERNEL_RESIDENT(name, threads, 1, type, params)

/* The same, with few enough registers for an SM to hold several blocks. */
#define EVT_KERNEL_RESIDENT(name, threads, blocks_per_sm, type, params) \
    static __global__ void __launch_bounds__(threads, blocks_per_sm)    \
        name(const __grid_constant__ type params)
#define EVT_ENTRY(name) ((void (*)(void))(name))

/* Shared memory is addressed by 32-bit offsets, as PTX does. */
#define EVT_LOAD(pointer) (*(pointer))
#define EVT_STORE(pointer, value) (*(pointer) = (value))
#define EVT_TO_LOAD(pointer, bytes) (pointer)
#define EVT_TO_STORE(pointer, bytes) (pointer)
#define EVT_LOAD_SHARED(type, address) (*(const type *)__cvta_shared_to_generic(address))
#define EVT_STORE_SHARED(type, address, value) \
    (*(type *)__cvta_shared_to_generic(address) = (value))

/* One predicated load. Given an `if`, nvcc would branch round the address's arithmetic too. */
#define EVT_LOAD_IF(wanted, target, pointer) evt_load_if(wanted, target, pointer)

template <typename Target, typename Element>
EVT_DEVICE void evt_load_if(bool wanted, Target &target, const Element *pointer) {
    asm volatile("" : "+l"(pointer));
    __builtin_assume(__isGlobal(pointer));
    if (wanted) target = *pointer;
}

/* Has nvcc keep a pointer, and not work it out again from its parts. */
#define EVT_KEEP(pointer) asm volatile("" : "+l"(pointer))

/* Tells the simulator that what is read from here before it is written is never used. */
#define EVT_MAY_STAY_UNWRITTEN(address, bytes) ((void)0)

/* Eight float or integer accumulators, as operands of an asm statement. */
#define EVT_8F(d) EVT_8_REGISTERS("+f", d)
#define EVT_8R(d) EVT_8_REGISTERS("+r", d)
#define EVT_8_REGISTERS(as, d) \
    as((d)[0]), as((d)[1]), as((d)[2]), as((d)[3]), as((d)[4]), as((d)[5]), as((d)[6]), as((d)[7])

/* Reads an accumulator. */
#define EVT_ACC(accumulator) (accumulator)

/* wgmma's fences and waits name no registers, so nvcc would be free to move uses of the
 * accumulators across them. This holds those uses in place, and emits no instruction. */
#define EVT_PIN(registers) evt_pin(registers)

EVT_DEVICE void evt_pin(float &value) {
    asm volatile("" : "+f"(value)::"memory");
}

EVT_DEVICE void evt_pin(int &value) {
    asm volatile("" : "+r"(value)::"memory");
}

EVT_DEVICE void evt_pin(uint32_t &value) {
    asm volatile("" : "+r"(value)::"memory");
}

template <typename Element, int count> EVT_DEVICE void evt_pin(Element (&array)[count]) {
    EVT_UNROLL for (int i = 0; i < count; i++) evt_pin(array[i]);
}

/* The same for the first `count` elements, or those of the first `rows` rows. */
#define EVT_PIN_PART(...) evt_pin_part(__VA_ARGS__)

template <typename Element, int most>
EVT_DEVICE void evt_pin_part(Element (&array)[most], int count) {
    EVT_UNROLL for (int i = 0; i < count; i++) evt_pin(array[i]);
}

template <typename Row, int most>
EVT_DEVICE void evt_pin_part(Row (&array)[most], int rows, int count) {
    EVT_UNROLL for (int i = 0; i < rows; i++) evt_pin_part(array[i], count);
}

/* The start of this block's shared memory, aligned to 1024 bytes. */
EVT_DEVICE uint32_t evt_shared_base(void) {
    extern __shared__ __align__(1024) uint8_t evt_shared_memory[];
    return (uint32_t)__cvta_generic_to_shared(evt_shared_memory);
}

/* ---- A file with both targets builds for any architecture. Each pass of nvcc keeps the kernels
 * that the launcher would start on a GPU that gets its code. ---- */

#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
#define EVT_BUILDS_SM_90A 1
#define EVT_BUILDS_SM(least) 0
#elif defined(__CUDA_ARCH__)
#define EVT_BUILDS_SM_90A 0
#define EVT_BUILDS_SM(least) (__CUDA_ARCH__ >= 10 * (least))
#else
#define EVT_BUILDS_SM_90A 0
#define EVT_BUILDS_SM(least) 0
#endif

/* A template, so that only such a file has it. */
template <int unused>
static __global__ void __launch_bounds__(EVT_BUILDS_SM_90A   ? EVT_MARK_SM_90A
                                         : EVT_BUILDS_SM(89) ? EVT_MARK_SM_89
                                         : EVT_BUILDS_SM(80) ? EVT_MARK_SM_80
                                                             : EVT_MARK_TOO_OLD) evt_marker(void) {}
#define EVT_MARKER EVT_ENTRY(evt_marker<0>)

/* ---- A wrong -arch stops the build. Each check is a template, so that it fails only once however
 * many kernels use it. ---- */

/* EVT_REQUIRE_SM_90A() opens a Hopper kernel. nvcc's -arch=sm_90a also runs a pass for plain
 * compute_90, which the preprocessor cannot tell from a mistaken -arch=sm_90. But only the mistake
 * is turned into machine code, so only it trips over a function that does not exist. */
#if !defined(__CUDA_ARCH__) || defined(__CUDA_ARCH_FEAT_SM90_ALL)
#define EVT_REQUIRE_SM_90A() ((void)0)
#elif __CUDA_ARCH__ == 900
extern "C" __device__ __attribute__((noreturn)) void
evt_needs_sm_90a__build_with_gencode_arch_compute_90a_code_sm_90a(void);
#define EVT_REQUIRE_SM_90A() evt_needs_sm_90a__build_with_gencode_arch_compute_90a_code_sm_90a()
#else
template <int arch> EVT_DEVICE void evt_require_hopper(void) {
    static_assert(arch == 900,
                  "this kernel needs sm_90a: build it with -gencode=arch=compute_90a,code=sm_90a");
}
#define EVT_REQUIRE_SM_90A() evt_require_hopper<__CUDA_ARCH__>()
#endif

/* EVT_REQUIRE_SM(80) or EVT_REQUIRE_SM(89) opens a kernel for every GPU from there on. */
#ifdef __CUDA_ARCH__
template <int least> EVT_DEVICE void evt_require_sm(void) {
    static_assert(least != 80 || __CUDA_ARCH__ >= 800, "this kernel needs -arch=sm_80 or newer");
    static_assert(least != 89 || __CUDA_ARCH__ >= 890, "this kernel needs -arch=sm_89 or newer");
}
#define EVT_REQUIRE_SM(least) evt_require_sm<least>()
#else
#define EVT_REQUIRE_SM(least) ((void)0)
#endif

#endif
