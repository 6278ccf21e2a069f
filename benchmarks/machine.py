"""What a network's run says of the machine: its share of the matrix-multiply rate, and its peak memory."""

import threading
from collections.abc import Callable
from functools import partial

import psutil
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.timing import seconds
from raydent.teeth.tpnet.products import linear


def finished(work: Callable[[], object], device: str) -> None:
    work()
    if device == "cuda":
        torch.cuda.synchronize()


def matmul_rate(device: str, dtype: torch.dtype) -> float:
    """Operations a second, at best, by the faster of torch's two libraries."""
    size = 8192 if device == "cuda" else 1024
    square = torch.randn(size, size, device=device, dtype=dtype)
    products = [partial(finished, partial(each, square, square), device) for each in (torch.mm, linear)]
    return 2 * size**3 / min(map(seconds, 10 * products))


def share_of_rate(
    work: Callable[[], object], taken_s: float, device: str, dtype: torch.dtype = torch.float32
) -> str:
    """From the multiplications that are really done, so that saving some does not raise it."""
    with FlopCounterMode(display=False) as counter:
        work()
    rate = matmul_rate(device, dtype)
    return f"{counter.get_total_flops() / taken_s / rate:.0%} of {rate / 1e9:.0f} GFLOP/s in {dtype}"


def peak_megabytes(work: Callable[[], object], device: str) -> float:
    """Above what was held before. On a CPU it is sampled, so run it before anything that leaves memory to reuse."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return (torch.cuda.max_memory_allocated() - before) / 1e6
    process, worker = psutil.Process(), threading.Thread(target=work)
    before = peak = process.memory_info().rss
    worker.start()
    while worker.is_alive():
        peak = max(peak, process.memory_info().rss)
        worker.join(0.001)
    return (peak - before) / 1e6
