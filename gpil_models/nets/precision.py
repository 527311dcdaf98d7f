"""bfloat16 on the CPU, where matrix products take half the time if the processor has instructions for it."""

import torch

# A torch that cannot say so keeps to float32.
HAS_BFLOAT16 = hasattr(torch.cpu, "get_capabilities") and bool(
    torch.cpu.get_capabilities().get("avx512_bf16")
)


def mixed_precision() -> torch.autocast:
    return torch.autocast("cpu", enabled=HAS_BFLOAT16, cache_enabled=False)
