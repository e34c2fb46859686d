"""A small convolutional network for images of digits."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from dabounds.core.checks import check_count

_SIDE = 28


class DigitNetwork(nn.Module):
    """Two 5 x 5 convolutions with pooling, after Ganin et al. (2016). It gives 512 features for each image.

    Images are (batch, channels, height, width), of any range, and are resized to 28 x 28. Each is standardised alone.

    Parameters
    ----------
    channels : int, default 1
        The images' channels.
    rectify : bool, default True
        Keep only the size of the first layer's responses, so that a light stroke on a dark ground gives the same
        features as a dark one on a light ground.
    dtype : torch.dtype, optional
        The weights' type. By default torch's own.

    Examples
    --------
    >>> DigitNetwork(3)(torch.rand(5, 3, 32, 32)).shape
    torch.Size([5, 512])
    """

    def __init__(self, channels: int = 1, *, rectify: bool = True, dtype: torch.dtype | None = None) -> None:
        super().__init__()
        self.rectify = rectify
        channels = check_count(channels, "channels", maximum=10**4)
        self.strokes = nn.Conv2d(channels, 16, 5, bias=False, dtype=dtype)
        self.rest = nn.Sequential(
            nn.MaxPool2d(2),
            nn.BatchNorm2d(16, dtype=dtype),
            nn.ReLU(),
            nn.Conv2d(16, 32, 5, dtype=dtype),
            nn.MaxPool2d(2),
            nn.BatchNorm2d(32, dtype=dtype),
            # Before the last ReLU, whose gradient is slow to take where two layouts meet.
            nn.Flatten(),
            nn.ReLU(),
        )

    def forward(self, images: Tensor) -> Tensor:
        if images.shape[-2:] != (_SIDE, _SIDE):
            images = nn.functional.interpolate(images, size=_SIDE, mode="bilinear")
        centred = images - images.mean(dim=(2, 3), keepdim=True)
        spread = centred.square().mean(dim=(1, 2, 3), keepdim=True).clamp_min(1e-24).sqrt()
        # Pixel by pixel in memory, where pooling is much faster. torch.vmap does not take ``memory_format``.
        by_pixel = (centred / spread).permute(0, 2, 3, 1).flatten(1).view(len(images), _SIDE, _SIDE, -1)
        responses = self.strokes(by_pixel.permute(0, 3, 1, 2))
        features: Tensor = self.rest(responses.abs() if self.rectify else responses)
        return features
