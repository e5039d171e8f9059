"""A Dataset's files as its own code would open them, which turns no image upright and drops alpha."""

import numpy as np
from PIL import Image

from fastaug.pipelines.decode.opening import open_image
from fastaug.pipelines.decode.picture import Picture, decoding_error
from fastaug.pipelines.sources.torch_datasets import StoredSource


class _AsPillowOpensIt(Picture):
    def _open(self) -> Image.Image:
        assert isinstance(self._stored, bytes)
        return open_image(self._stored)

    def decoded(self, upper_will_do: bool = True) -> Image.Image:
        self._opened = None  # or this would keep the pixels alive
        return self._open().convert("RGB")


class TransformedSource(StoredSource):
    """What a Dataset hands to its transform."""

    def picture(self, index: int) -> Picture:
        stored = self.read(index)
        return (_AsPillowOpensIt if isinstance(stored, bytes) else Picture)(
            stored, lambda: self.describe(index)
        )

    def image(self, index: int) -> Image.Image:
        if isinstance(stored := self.read(index), np.ndarray):
            return Image.fromarray(stored[..., 0] if self.channels == 1 else stored)
        try:
            return _AsPillowOpensIt(stored, lambda: self.describe(index)).decoded()
        except OSError as error:
            raise decoding_error(error, self.describe(index)) from error
