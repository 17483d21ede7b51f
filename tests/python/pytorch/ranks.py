"""One of two processes that train a small model together: `ranks.py RANK FILE`, meeting at FILE.

Each way of sharing the work must give the gradients of one process with the whole batch.
"""

import copy
import sys

import torch
import torch.distributed as dist
import torch.nn.functional as F
from fusing import Fused, distance
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
from torch.distributed.tensor.experimental import local_map
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import evtc

GATE = evtc.compile("""
kernel gate(x: bf16[M, K], w: bf16[N, K]) -> (y: bf16[M, N]) { y = gelu(x @ w) }
""")


class Block(nn.Module):
    """Its gate is PyTorch's, or else a kernel of the user's."""

    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(32, 64, bias=False), nn.Linear(64, 32)
        self.kernel = None

    def forward(self, x):
        return self.down(self.kernel(x, self.up.weight) if self.kernel else F.gelu(self.up(x)))


def gradients(model, call, x):
    call(x).float().square().mean().backward()
    found = [weight.grad for weight in model.parameters()]
    return [grad.full_tensor() if isinstance(grad, DTensor) else grad for grad in found]


def with_ddp(model, compile_, mesh, x):
    return compile_(nn.parallel.DistributedDataParallel(model)), x.chunk(2)[mesh.get_rank()]


def with_fsdp(model, compile_, mesh, x):
    model.forward = compile_(model.forward)
    return fully_shard(model, mesh=mesh), x.chunk(2)[mesh.get_rank()]


def with_tensor_parallelism(model, compile_, mesh, x):
    parallelize_module(model, mesh, {"up": ColwiseParallel(), "down": RowwiseParallel()})
    if model.kernel:
        placements = [Replicate()], [Shard(0)]
        sharded = local_map(GATE, [Shard(1)], placements, ([Partial()], [Shard(0)]), mesh)
        model.kernel = lambda x, w: sharded(DTensor.from_local(x, mesh, [Replicate()]), w)
    return compile_(model), x


def main(rank, meeting):
    dist.init_process_group("gloo", f"file://{meeting}", rank=rank, world_size=2)
    mesh = init_device_mesh("cpu", (2,))
    torch.manual_seed(0)
    model, x = Block().bfloat16(), torch.randn(32, 32).bfloat16()
    alone, exact = copy.deepcopy(model), copy.deepcopy(model).double()
    expected, truth = gradients(alone, alone, x), gradients(exact, exact, x.double())
    for share in with_ddp, with_fsdp, with_tensor_parallelism:
        for kernel in None, GATE:
            made = []

            def compile_(function, made=made, kernel=kernel):
                if kernel:
                    return function
                made.append(Fused(function, everything=False))
                return made[-1]

            shared = copy.deepcopy(model)
            shared.kernel = kernel
            found = gradients(shared, *share(shared, compile_, mesh, x))
            for ours, eager, true in zip(found, expected, truth, strict=True):
                allowed = 2 * distance(eager, true) + 2**-8 * true.norm()
                assert distance(ours, true) <= allowed, share.__name__
            assert kernel or (made[0].has("mm", "erf") and len(made[0].regions) >= 2), made[
                0
            ].report
            print(share.__name__, "kernel" if kernel else "backend", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
