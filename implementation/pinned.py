"""Host memory that a GPU's kernels can read and write.

torch's own pinned memory is rounded up to a power of two, and stays cached once it is freed.
"""

import mmap
import weakref

import torch

_PORTABLE_AND_MAPPED = 0x01 | 0x02  # Flags of cudaHostRegister.


class _Registration:
    """Keeps a tensor's pages pinned for as long as it lives, and describes them to torch."""

    def __init__(self, on_host: torch.Tensor) -> None:
        address, size = on_host.data_ptr(), len(on_host)
        runtime = torch.cuda.cudart()  # type: ignore[no-untyped-call]
        torch.cuda.check_error(runtime.cudaHostRegister(address, size, _PORTABLE_AND_MAPPED))
        weakref.finalize(self, _unregister, on_host).atexit = False
        self.__cuda_array_interface__ = {
            "shape": (size,),
            "typestr": "|u1",
            "data": (address, False),
            "version": 2,
        }


def _unregister(on_host: torch.Tensor) -> None:
    runtime = torch.cuda.cudart()  # type: ignore[no-untyped-call]
    torch.cuda.check_error(runtime.cudaHostUnregister(on_host.data_ptr()))


def pinned_bytes(size: int, gpu: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the same zeroed bytes as a tensor on the CPU and as one on the GPU.

    They stay pinned until the second is dropped.
    """
    # Pinning goes by pages, so the memory has pages of its own.
    on_host = torch.frombuffer(mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE), dtype=torch.uint8)
    with torch.cuda.device(gpu):
        on_gpu = torch.as_tensor(_Registration(on_host), device=gpu)
    if on_gpu.data_ptr() != on_host.data_ptr():
        raise RuntimeError(f"torch copied the host pool to {gpu}, and did not map it")
    return on_host, on_gpu
