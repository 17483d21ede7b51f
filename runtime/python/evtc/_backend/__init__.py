"""`torch.compile(model, backend="evtc")`: Inductor, with a pass that gives regions to evtc.

hooks        gives Inductor the passes
shields      keeps its own patterns from spoiling regions
fusion       tries each product of a graph in turn
regions      grows a region around a product
translation  turns it into terms, by the rules of `operations`
identities   makes those cheaper
source       prints those as a kernel
gain         says whether that is worth running, by what `plans` reads
rewrite      puts a call of `op` in the region's place
builds       compiles the kernels while Inductor compiles the rest
"""

from collections.abc import Mapping, Sequence
from typing import Any

from evtc._requirements import check_torch_for_backend


class Backend:
    __name__ = "evtc"
    _uses_cuda_graphs = False

    def __call__(
        self,
        module: Any,
        inputs: Sequence[Any],
        *,
        mode: str | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> Any:
        import torch

        check_torch_for_backend(torch.__version__)  # before anything private is imported

        from torch._inductor import config
        from torch._inductor.compile_fx import compile_fx

        from evtc._backend.hooks import with_hooks
        from evtc._backend.settings import Settings

        settings, others = Settings.take_from(options or {})
        patches = torch._TorchCompileInductorWrapper(mode, others, None).config  # type: ignore[no-untyped-call, unused-ignore]
        for wrapper in "cpp_wrapper", "fx_wrapper":
            if patches.get(wrapper, getattr(config, wrapper)):
                raise ValueError(f"evtc calls its kernels from Python, so turn {wrapper} off")
        self._uses_cuda_graphs |= patches.get("triton.cudagraphs", config.triton.cudagraphs)
        return compile_fx(module, inputs, config_patches=with_hooks(patches, settings))

    def reset(self) -> None:
        """For `torch.compiler.reset()`."""
        if self._uses_cuda_graphs:
            from torch._inductor.cudagraph_trees import reset_cudagraph_trees

            reset_cudagraph_trees()


backend = Backend()
