/* An elastic tile's width is chosen at launch, but a wgmma has its width in its name, and lists a
 * register for each accumulator. So nvcc is given the code once for each width. */
#ifndef EVT_WIDTHS_H
#define EVT_WIDTHS_H

/* Makes the call with the constant `evt_width` equal to `cols`, which is from `least` to `most`. */
#define EVT_WITH_WIDTH(result, cols, least, most, call)              \
    switch (cols) {                                                  \
        EVT_EACH_WIDTH(EVT_WIDTH_CASE, least, most, (result) = call) \
    default: __builtin_unreachable();                                \
    }
#define EVT_WIDTH_CASE(n, least, most, call)                    \
    case n: {                                                   \
        enum { evt_width = n };                                 \
        if (n < (least) || n > (most)) __builtin_unreachable(); \
        call;                                                   \
    } break;

/* An instruction whose text has the width after `head`, and the accumulators `d` before `tail`.
 * There `a` is %0 and `b` is %1. Of an array, nvcc would warn that the wider ones overrun it. */
#define EVT_ASM_OF_WIDTH(cols, head, middle, tail, as, d, a, b)               \
    do {                                                                      \
        uint64_t evt_a = (a), evt_b = (b);                                    \
        auto *evt_d = (d);                                                    \
        EVT_EACH_WIDTH(EVT_ASM_IF_WIDTH, cols, head, middle, tail, as, evt_d) \
    } while (0)
#define EVT_ASM_IF_WIDTH(n, cols, head, middle, tail, as, d)    \
    if ((cols) == n)                                            \
        asm volatile(head #n middle "{" EVT_PLACES_##n "}" tail \
                     : "+l"(evt_a), "+l"(evt_b), EVT_SUMS_##n(as, d)::"memory");

/* clang-format off */
#define EVT_EACH_WIDTH(X, ...) \
    X(16, __VA_ARGS__) X(32, __VA_ARGS__) X(48, __VA_ARGS__) X(64, __VA_ARGS__) \
    X(80, __VA_ARGS__) X(96, __VA_ARGS__) X(112, __VA_ARGS__) X(128, __VA_ARGS__) \
    X(144, __VA_ARGS__) X(160, __VA_ARGS__) X(176, __VA_ARGS__) X(192, __VA_ARGS__) \
    X(208, __VA_ARGS__) X(224, __VA_ARGS__) X(240, __VA_ARGS__) X(256, __VA_ARGS__)

#define EVT_PLACES_16 "%2, %3, %4, %5, %6, %7, %8, %9"
#define EVT_PLACES_32 EVT_PLACES_16 ", %10, %11, %12, %13, %14, %15, %16, %17"
#define EVT_PLACES_48 EVT_PLACES_32 ", %18, %19, %20, %21, %22, %23, %24, %25"
#define EVT_PLACES_64 EVT_PLACES_48 ", %26, %27, %28, %29, %30, %31, %32, %33"
#define EVT_PLACES_80 EVT_PLACES_64 ", %34, %35, %36, %37, %38, %39, %40, %41"
#define EVT_PLACES_96 EVT_PLACES_80 ", %42, %43, %44, %45, %46, %47, %48, %49"
#define EVT_PLACES_112 EVT_PLACES_96 ", %50, %51, %52, %53, %54, %55, %56, %57"
#define EVT_PLACES_128 EVT_PLACES_112 ", %58, %59, %60, %61, %62, %63, %64, %65"
#define EVT_PLACES_144 EVT_PLACES_128 ", %66, %67, %68, %69, %70, %71, %72, %73"
#define EVT_PLACES_160 EVT_PLACES_144 ", %74, %75, %76, %77, %78, %79, %80, %81"
#define EVT_PLACES_176 EVT_PLACES_160 ", %82, %83, %84, %85, %86, %87, %88, %89"
#define EVT_PLACES_192 EVT_PLACES_176 ", %90, %91, %92, %93, %94, %95, %96, %97"
#define EVT_PLACES_208 EVT_PLACES_192 ", %98, %99, %100, %101, %102, %103, %104, %105"
#define EVT_PLACES_224 EVT_PLACES_208 ", %106, %107, %108, %109, %110, %111, %112, %113"
#define EVT_PLACES_240 EVT_PLACES_224 ", %114, %115, %116, %117, %118, %119, %120, %121"
#define EVT_PLACES_256 EVT_PLACES_240 ", %122, %123, %124, %125, %126, %127, %128, %129"
#define EVT_SUMS_16(as, d) EVT_8_REGISTERS(as, (d) + 0)
#define EVT_SUMS_32(as, d) EVT_SUMS_16(as, d), EVT_8_REGISTERS(as, (d) + 8)
#define EVT_SUMS_48(as, d) EVT_SUMS_32(as, d), EVT_8_REGISTERS(as, (d) + 16)
#define EVT_SUMS_64(as, d) EVT_SUMS_48(as, d), EVT_8_REGISTERS(as, (d) + 24)
#define EVT_SUMS_80(as, d) EVT_SUMS_64(as, d), EVT_8_REGISTERS(as, (d) + 32)
#define EVT_SUMS_96(as, d) EVT_SUMS_80(as, d), EVT_8_REGISTERS(as, (d) + 40)
#define EVT_SUMS_112(as, d) EVT_SUMS_96(as, d), EVT_8_REGISTERS(as, (d) + 48)
#define EVT_SUMS_128(as, d) EVT_SUMS_112(as, d), EVT_8_REGISTERS(as, (d) + 56)
#define EVT_SUMS_144(as, d) EVT_SUMS_128(as, d), EVT_8_REGISTERS(as, (d) + 64)
#define EVT_SUMS_160(as, d) EVT_SUMS_144(as, d), EVT_8_REGISTERS(as, (d) + 72)
#define EVT_SUMS_176(as, d) EVT_SUMS_160(as, d), EVT_8_REGISTERS(as, (d) + 80)
#define EVT_SUMS_192(as, d) EVT_SUMS_176(as, d), EVT_8_REGISTERS(as, (d) + 88)
#define EVT_SUMS_208(as, d) EVT_SUMS_192(as, d), EVT_8_REGISTERS(as, (d) + 96)
#define EVT_SUMS_224(as, d) EVT_SUMS_208(as, d), EVT_8_REGISTERS(as, (d) + 104)
#define EVT_SUMS_240(as, d) EVT_SUMS_224(as, d), EVT_8_REGISTERS(as, (d) + 112)
#define EVT_SUMS_256(as, d) EVT_SUMS_240(as, d), EVT_8_REGISTERS(as, (d) + 120)
/* clang-format on */

#endif
