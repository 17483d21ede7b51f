/* Build with -DEPILOGUE= and -DSCHEDULE=, each naming one of the types below. */
#include "cutlass_gemm.h"

#include <cutlass/cutlass.h>

#include <cute/tensor.hpp>
#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/device/gemm_universal_adapter.h>
#include <cutlass/gemm/kernel/gemm_universal.hpp>

namespace peer {

namespace epilogue = cutlass::epilogue;
namespace fusion = cutlass::epilogue::fusion;
namespace gemm = cutlass::gemm;
using cutlass::layout::ColumnMajor;
using cutlass::layout::RowMajor;
using Args = cutlass_gemm_args;
using bf16 = cutlass::bfloat16_t;

constexpr int ALIGN = 8;
constexpr auto NEAREST = cutlass::FloatRoundStyle::round_to_nearest;

/* ---- Schedules ---- */

template <int COLUMNS, class MainLoopKind, class EpilogueKind> struct Schedule {
    using Tile = cute::Shape<cute::_128, cute::Int<COLUMNS>, cute::_64>;
    using Cluster = cute::Shape<cute::_2, cute::_1, cute::_1>;
    using MainLoop = MainLoopKind;
    using Epilogue = EpilogueKind;
};

using cooperative_128x256 = Schedule<256, gemm::KernelTmaWarpSpecializedCooperative,
                                     epilogue::TmaWarpSpecializedCooperative>;
using pingpong_128x128 =
    Schedule<128, gemm::KernelTmaWarpSpecializedPingpong, epilogue::TmaWarpSpecialized>;
using pingpong_128x192 =
    Schedule<192, gemm::KernelTmaWarpSpecializedPingpong, epilogue::TmaWarpSpecialized>;

using Chosen = SCHEDULE;

/* ---- Epilogues: `Source` is the type of the full-size input, which CUTLASS calls C ---- */

template <template <class> class Function, class Result, class... Operands>
using Apply = fusion::Sm90EVT<fusion::Sm90Compute<Function, Result, float, NEAREST>, Operands...>;

static auto strides(const int64_t *given) {
    return cute::make_stride(given[0], cute::_1{}, int64_t{0});
}

template <class To> static void store_in(To &to, void *matrix, const int64_t *given) {
    to.ptr_D = static_cast<bf16 *>(matrix);
    to.dD = strides(given);
}

template <class To> static void load_from(To &to, const void *matrix, const int64_t *given) {
    to.ptr_C = static_cast<const bf16 *>(matrix);
    to.dC = strides(given);
}

struct plain {
    using Source = void;
    using Fusion = Apply<epilogue::thread::Identity, bf16, fusion::Sm90AccFetch>;

    template <class To> static void bind(To &to, const Args &args) {
        store_in(to, args.y, args.y_strides);
    }
};

struct bias_gelu {
    using Source = void;
    using Fusion = fusion::LinCombPerColBiasEltAct<epilogue::thread::GELU_taylor, bf16, float>;

    template <class To> static void bind(To &to, const Args &args) {
        store_in(to, args.y, args.y_strides);
        to.thread.bias_ptr = static_cast<const bf16 *>(args.bias);
    }
};

struct residual {
    using Source = bf16;
    using Fusion = Apply<cutlass::plus, bf16, fusion::Sm90AccFetch, fusion::Sm90SrcFetch<bf16>>;

    template <class To> static void bind(To &to, const Args &args) {
        store_in(to, args.y, args.y_strides);
        load_from(to, args.r, args.r_strides);
    }
};

struct gelu_train {
    using Source = void;
    using Fusion =
        fusion::LinCombPerColBiasEltActAux<RowMajor, epilogue::thread::GELU_taylor, bf16, float>;

    template <class To> static void bind(To &to, const Args &args) {
        bias_gelu::bind(to, args);
        to.thread.aux_ptr = static_cast<bf16 *>(args.z);
        to.thread.dAux = strides(args.z_strides);
    }
};

/* The bias gradient is summed by atomic additions, so its last bits vary from run to run. */
struct gelu_backward {
    using Source = bf16;
    using Gradient =
        Apply<epilogue::thread::dGELU, float, fusion::Sm90AccFetch, fusion::Sm90SrcFetch<bf16>>;
    using ColumnSums = fusion::Sm90RowReduction<cutlass::plus, cutlass::plus, cutlass::atomic_add,
                                                0, Chosen::Tile, float, float, NEAREST>;
    using Fusion = Apply<epilogue::thread::Identity, bf16, fusion::Sm90EVT<ColumnSums, Gradient>>;

    template <class To> static void bind(To &to, const Args &args) {
        store_in(to, args.dz, args.dz_strides);
        load_from(to, args.z, args.z_strides);
        to.thread.op_0.op_1.ptr_row = args.dbias; /* a node follows its operands */
    }
};

/* ---- The kernel ---- */

using Epilogue = epilogue::collective::CollectiveBuilder<
    cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, Chosen::Tile, Chosen::Cluster,
    epilogue::collective::EpilogueTileAuto, float, float, EPILOGUE::Source, RowMajor, ALIGN, bf16,
    RowMajor, ALIGN, Chosen::Epilogue, EPILOGUE::Fusion>::CollectiveOp;

using MainLoop = gemm::collective::CollectiveBuilder<
    cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, bf16, RowMajor, ALIGN, bf16, ColumnMajor,
    ALIGN, float, Chosen::Tile, Chosen::Cluster,
    gemm::collective::StageCountAutoCarveout<sizeof(Epilogue::SharedStorage)>,
    Chosen::MainLoop>::CollectiveOp;

using Kernel = gemm::kernel::GemmUniversal<cute::Shape<int, int, int, int>, MainLoop, Epilogue>;
using Gemm = gemm::device::GemmUniversalAdapter<Kernel>;

static Gemm::Arguments describe(const Args &args) {
    static const int multiprocessors =
        cutlass::KernelHardwareInfo::query_device_multiprocessor_count();
    Gemm::Arguments to{};
    to.mode = gemm::GemmUniversalMode::kGemm;
    to.problem_shape = {int(args.M), int(args.N), int(args.K), 1};
    to.mainloop.ptr_A = static_cast<const bf16 *>(args.x);
    to.mainloop.dA = strides(args.x_strides);
    to.mainloop.ptr_B = static_cast<const bf16 *>(args.w);
    to.mainloop.dB = strides(args.w_strides);
    EPILOGUE::bind(to.epilogue, args);
    to.hw_info.sm_count = multiprocessors;
    to.scheduler.max_swizzle_size = int(args.swizzle);
    return to;
}

} // namespace peer

size_t cutlass_gemm_workspace_size(const cutlass_gemm_args *args) {
    return peer::Gemm::get_workspace_size(peer::describe(*args));
}

int cutlass_gemm(const cutlass_gemm_args *args, evt_stream stream) {
    const peer::Gemm::Arguments described = peer::describe(*args);
    peer::Gemm gemm;
    const cutlass::Status verdict = gemm.can_implement(described);
    return int(verdict == cutlass::Status::kSuccess ? gemm.run(described, args->workspace, stream)
                                                    : verdict);
}
