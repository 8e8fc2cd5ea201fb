"""The kernels as differentiable functions, which replace torch's where they are faster."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from caml.backends.kernels import batch_norm, winograd
from caml.backends.kernels.substitution import SubstitutionMode
from caml.backends.kernels.threads import get_thread_count, is_thread_pool_shared

# Below these, the transforms or the call cost more than the kernels save.
MIN_CHANNELS, MIN_TILES = 16, 8
MIN_VALUES = 2**17

Gradients = tuple[Tensor | None, ...]


def use_fast_kernels() -> AbstractContextManager[object]:
    """Return a context in which supported convolutions and batch norms use the kernels."""
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return nullcontext()
    if get_thread_count() > 1 and not is_thread_pool_shared():
        return nullcontext()
    return SubstitutionMode(SUBSTITUTES)


def _try_conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor | None:
    if not (
        weight.shape[2:] == (3, 3)
        and stride == dilation == (1, 1)
        and padding in ((0, 0), (1, 1))
        and _is_supported(input, weight)
        and input.dtype == _get_compute_dtype()
        and groups == 1
        and weight.shape[1] == input.shape[1]
        and min(weight.shape[:2]) >= MIN_CHANNELS
        and not any(channels % winograd.CHANNEL_MULTIPLE for channels in weight.shape[:2])
    ):
        return None
    height, width = (side + 2 * padding[0] - 2 for side in input.shape[2:])
    if min(height, width) < 3 or len(input) * height * width < MIN_TILES * winograd.TILE**2:
        return None
    output = Convolution.apply(input, weight, padding[0])
    return output if bias is None else output.add_(bias[:, None, None].to(output))


def _try_batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor | None:
    if not (
        training
        and input.numel() >= MIN_VALUES
        and weight is not None
        and bias is not None
        and _is_supported(input, weight)
        and weight.shape == bias.shape == input.shape[1:2]
    ):
        return None
    return BatchNorm.apply(input, weight, bias, (running_mean, running_var), momentum, eps)


def _try_global_pooling(input: Tensor, output_size: Any) -> Tensor | None:
    """Torch's derivative of a global mean is not channels_last, which slows earlier layers."""
    if output_size in (1, (1, 1)) and _is_supported(input):
        return torch.nn.functional.avg_pool2d(input, input.shape[2:])
    return None


SUBSTITUTES: dict[Any, Callable[..., Tensor | None]] = {
    torch.conv2d: _try_conv2d,
    torch.nn.functional.batch_norm: _try_batch_norm,
    torch.nn.functional.adaptive_avg_pool2d: _try_global_pooling,
}


def _get_compute_dtype() -> torch.dtype | None:
    """Return the dtype of torch's convolution, or None if AMX makes it faster than the kernels."""
    if not torch.is_autocast_enabled("cpu"):
        return torch.float32
    return None if torch.cpu._is_amx_tile_supported() else torch.get_autocast_dtype("cpu")


def _is_supported(images: Tensor, *weights: Tensor) -> bool:
    return (
        not torch.compiler.is_compiling()
        and not torch._C._are_functorch_transforms_active()
        # A checkpointed layer is computed again later, and must save the same tensors then.
        and not torch._C._autograd._top_saved_tensors_default_hooks(True)
        and type(images) is Tensor
        and images.is_cpu
        and all(weight.dtype == torch.float32 for weight in weights)
        and images.dtype in (torch.float32, torch.bfloat16)
        and images.is_contiguous(memory_format=torch.channels_last)
    )


class Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: Tensor, weight: Tensor, padding: int) -> Tensor:
        ctx.save_for_backward(images, weight)
        ctx.padding = padding
        sides = (side + 2 * padding - 2 for side in images.shape[2:])
        output = _allocate_images(images, len(images), len(weight), *sides)
        winograd.forward(*map(_to_pixel_array, (images, weight.transpose(0, 1), output)), padding)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Gradients:
        if torch.is_grad_enabled():
            convolve = partial(torch.conv2d, padding=ctx.padding)
            return _backward_with_torch(ctx, lambda x, w: convolve(x, w.to(x)), gradient)
        x, w, dy = map(_to_pixel_array, (*ctx.saved_tensors, gradient))
        copies = 1 if winograd.should_split_channels(dy, x.shape[3]) else get_thread_count()
        dx = _allocate_images(gradient, *ctx.saved_tensors[0].shape).zero_()
        dw = dx.new_zeros(copies, *w.shape, dtype=torch.float32)
        winograd.backward(x, w, dy, _to_pixel_array(dx), dw.numpy(), ctx.padding)
        return dx, (dw.sum(0) if copies > 1 else dw[0]).permute(0, 3, 1, 2), None


class BatchNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: Tensor, weight: Tensor, bias: Tensor, *state: Any) -> Tensor:
        """`state` is the pair of running mean and variance, the momentum and epsilon."""
        running, momentum, eps = state
        ctx.save_for_backward(images, weight, bias)
        x, output = _to_pixel_array(images), _allocate_images(images, *images.shape)
        # Subtracting an estimate of the mean avoids cancellation where the mean is large.
        shift = images.detach()[..., x.shape[1] // 2, x.shape[2] // 2].float().numpy().mean(0)
        offset, square = batch_norm.compute_moments(x, x, shift, shift)
        mean, variance = (shift + offset).astype(np.float32), np.maximum(square - offset**2, 0)
        ctx.mean, ctx.scale, ctx.eps = mean, (variance + eps) ** -0.5, eps
        gain = ctx.scale * weight.detach().numpy()
        terms = [0 * gain, gain, mean, bias.detach().numpy()]
        batch_norm.combine_linearly(x, x, terms, _to_pixel_array(output))
        unbiased = variance / (1 - len(mean) / x.size)
        for average, latest in zip(running, (mean, unbiased), strict=True):
            if average is not None:
                average.lerp_(torch.as_tensor(latest, dtype=average.dtype), momentum)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Gradients:
        if torch.is_grad_enabled():
            norm = partial(torch.nn.functional.batch_norm, training=True, eps=ctx.eps)
            return _backward_with_torch(ctx, lambda x, w, b: norm(x, None, None, w, b), gradient)
        images, weight, _ = ctx.saved_tensors
        x, dy = _to_pixel_array(images), _to_pixel_array(gradient)
        dx = _allocate_images(images, *images.shape)
        mean_gradient, covariance = batch_norm.compute_moments(dy, x, 0 * ctx.mean, ctx.mean)
        gain = ctx.scale * weight.detach().numpy()
        terms = [gain, -gain * ctx.scale**2 * covariance, ctx.mean, -gain * mean_gradient]
        batch_norm.combine_linearly(dy, x, terms, _to_pixel_array(dx))
        totals = np.float32(x.size // len(gain) * np.array([covariance * ctx.scale, mean_gradient]))
        return dx, *torch.from_numpy(totals), None, None, None


def _backward_with_torch(ctx: Any, function: Callable[..., Tensor], gradient: Tensor) -> Gradients:
    """Differentiate torch's own `function`, so that the gradients can be differentiated again."""
    tensors, required = ctx.saved_tensors, ctx.needs_input_grad
    variables = [tensor for tensor, needed in zip(tensors, required, strict=False) if needed]
    gradients = [*torch.autograd.grad(function(*tensors), variables, gradient, create_graph=True)]
    return tuple(gradients.pop(0) if needed else None for needed in required)


def _allocate_images(like: Tensor, *shape: int) -> Tensor:
    return torch.empty(shape, dtype=like.dtype, device="cpu", memory_format=torch.channels_last)


def _to_pixel_array(images: Tensor) -> np.ndarray:
    """Return (count, height, width, channels), without a copy if `images` is channels_last."""
    values = images.detach().view(torch.int16 if images.dtype == torch.bfloat16 else images.dtype)
    return np.ascontiguousarray(values.numpy().transpose(0, 2, 3, 1))
