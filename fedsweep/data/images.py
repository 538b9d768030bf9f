"""Decoding images, and folders of them."""

import io
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from fedsweep.data.assemble import OwnFiles, label
from fedsweep.data.cache import cached
from fedsweep.data.dataset import Data
from fedsweep.errors import InputError
from fedsweep.options import PositiveCount

_ENDINGS = {".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}


class Pictures(OwnFiles):
    """`size` resizes every image to a square, or to [height, width]."""

    size: PositiveCount | tuple[PositiveCount, PositiveCount] | None = None

    def decode(self, contents: Iterable[object], order: np.ndarray, where: Callable[[int], str]) -> np.ndarray:
        """uint8 NHWC, with the rows in `order`. Grey images among colour ones become colour."""
        x, places = np.empty((0, 0, 0, 0), np.uint8), np.argsort(order)
        for row, content in enumerate(contents):
            try:
                pixels = self._pixels(content)
            except ValueError as error:
                raise InputError(f"{where(row)}: {error}") from None
            if not row:
                x = np.zeros((len(order), *pixels.shape), np.uint8)
            elif pixels.shape[:2] != x.shape[1:3]:
                raise InputError(
                    f"{where(row)}: the image is {pixels.shape[1]}x{pixels.shape[0]} but the first is "
                    f"{x.shape[2]}x{x.shape[1]}; give the dataset a `size`, such as 32, to resize them all"
                )
            elif pixels.shape[2] > x.shape[3]:
                x = x.repeat(3, axis=3)
            x[places[row]] = pixels
        return x

    def _pixels(self, content: object) -> np.ndarray:
        from PIL import Image, ImageMode, ImageOps

        if not isinstance(content, bytes):
            raise ValueError("the image cell holds no bytes")
        try:
            image: Image.Image = Image.open(io.BytesIO(content))
            mode = ImageMode.getmode(image.mode)
            if np.dtype(mode.typestr).itemsize > 1:
                raise ValueError(f"the image has mode {image.mode}; convert it to 8 bits a channel")
            image = ImageOps.exif_transpose(image) if "exif" in image.info else image
            image = image.convert("L" if mode.basemode == "L" else "RGB")
        except (OSError, SyntaxError, Image.DecompressionBombError):
            raise ValueError("the image cannot be decoded; replace or delete it") from None
        if self.size:
            height, width = (self.size, self.size) if isinstance(self.size, int) else self.size
            image = image.resize((width, height), Image.Resampling.BILINEAR)
        return np.atleast_3d(np.asarray(image))


class Images(Pictures):
    """A folder with one folder of images for each class, or with such `train` and `test` (or `val`) folders."""

    name = "images"

    def load(self) -> Data:
        root = Path(self.path)
        folders = {path.name.lower(): path for path in root.iterdir() if path.is_dir()}
        test = next((folders[name] for name in ("test", "val", "valid", "validation") if name in folders), None)
        splits = [folders["train"], *filter(None, [test])] if "train" in folders else [root]
        found = [(path, folder) for folder in splits for path in files_in(folder) if path.suffix.lower() in _ENDINGS]
        if not found:
            raise InputError(f"{root} holds no images, and no train and test parquet files")
        if stray := next((path for path, folder in found if path.parent == folder), None):
            raise InputError(f"{stray} is in no class's folder; move it into one, or out of the dataset")
        files, names = [path for path, _ in found], [path.relative_to(folder).parts[0] for path, folder in found]
        tested = [folder != splits[0] for _, folder in found]

        def read() -> Data:
            labelled = label(
                names, lambda row: str(files[row]), np.array(tested) if len(splits) == 2 else self.test_fraction
            )
            return labelled.data(
                self.decode((f.read_bytes() for f in files), labelled.order, lambda row: str(files[row]))
            )

        return cached(repr((self.name, self.size, self.test_fraction, names, tested)), files, read)


def files_in(folder: Path) -> list[Path]:
    """At any depth, without hidden ones, such as those that macOS and Jupyter leave."""
    found = []
    for path in sorted(folder.iterdir(), key=lambda path: path.name):
        if not path.name.startswith((".", "__MACOSX")):
            found += files_in(path) if path.is_dir() else [path]
    return found
