"""Finds lines of text with RapidOCR, and reads them with it or with Tesseract. This needs the `ocr` extra."""

import itertools
import os
import shutil
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import langcodes
import numpy as np
import regex
from PIL import Image, ImageOps

from ..errors import InvalidFile, LoadError, first_line, import_extra
from .pages import Box, Polygon, bounds

# What hatching, eyes and windows are read as.
LOOKS_LIKE_A_DRAWING = regex.compile(r"\W*[一二三ニミ川口ロ日目人入八ハノマ十ー〇OoIlXxVv이ㅣㅡ]\W*")
_EAST_ASIAN = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]")
_WIDE, _NARROW = str.maketrans("!?", "！？"), str.maketrans("！？，：", "!?,:")
_EAST_ASIAN_SCRIPTS = ("Jpan", "Hans", "Hant")
_LACKING_LETTERS = ("vi",)  # of the Latin alphabets, in the model that comes with RapidOCR
_SETTINGS = {
    "Global.use_cls": False,  # it turns columns of vertical text upside down
    "Global.use_rec": False,  # lines are read in a call of their own
    "Global.log_level": "error",
    "Det.thresh": 0.3,
    "Det.box_thresh": 0.35,  # at the default, columns with furigana beside them are lost
    "Det.use_dilation": False,  # it joins a bubble's columns
    "Det.limit_type": "max",  # else a narrow image is scaled up without bound
    "Det.limit_side_len": 1600,
    "Rec.rec_img_shape": [3, 48, 48],  # these two spare each line its padding, which is half the work
    "Rec.rec_batch_num": 1,
    "EngineConfig.onnxruntime.enable_cpu_mem_arena": True,
}
_READ_WELL = 0.9
_TILE_SHAPE = 2.0  # a longer image is read in tiles, since it would be shrunk until its text was lost
_LEAST_TILE = 1600
_THINNEST = 16  # pixels; a narrower image holds no text
_TESSERACT_HEIGHT = 56
_TESSERACT_SECONDS = 120
_UNKNOWN_WORD = 20  # per cent; Tesseract gives 0 to a name that it has read well


class Line(NamedTuple):
    """A line as it was read, with a confidence from 0 to 1."""

    text: str
    polygon: Polygon
    confidence: float
    by_tesseract: bool = False

    @property
    def box(self) -> Box:
        """The box around it."""
        return bounds(self.polygon)


class LineReader:
    """Holds the OCR models. Nothing is downloaded. `letters` matches a letter of the language's script."""

    def __init__(self, language_code: str | None, model: Path | None = None) -> None:
        """With no code, text in any script that RapidOCR knows is kept. `model` replaces its recognition model."""
        script = langcodes.get(language_code).maximize().script if language_code else None
        self.is_east_asian = script in _EAST_ASIAN_SCRIPTS
        self.letters = _EAST_ASIAN if self.is_east_asian else _letters_of(script)
        self._tesseract = None
        is_built_in = self.is_east_asian or (script == "Latn" and language_code not in _LACKING_LETTERS)
        if language_code and not is_built_in and model is None:
            self._tesseract = _Tesseract(language_code)
        if model:
            _check_recognition_model(model)
        settings = _SETTINGS | ({"Rec.model_path": str(model)} if model else {})
        self._ocr = import_extra("rapidocr", "ocr").RapidOCR(params=settings)

    def find(self, image: Image.Image) -> list[Polygon]:
        """Each line's corners. Tiles overlap by half, and a line is taken from the one whose middle half holds it."""
        if min(image.size) < _THINNEST:
            return []
        axis = int(image.height > image.width)
        length = image.size[axis]
        tile = max(round(_TILE_SHAPE * min(image.size)), _LEAST_TILE)
        starts = range(0, max(length - tile // 2, 1), tile // 2)
        polygons = []
        for start in starts:
            corner, far_corner = [0, 0], list(image.size)
            corner[axis], far_corner[axis] = start, min(start + tile, length)
            own_from = 0 if start == 0 else start + tile // 4
            own_to = length if start == starts[-1] else start + tile // 2 + tile // 4
            result = self._ocr(image.crop((corner[0], corner[1], far_corner[0], far_corner[1])).convert("RGB"))
            for points in () if result.boxes is None else result.boxes:
                polygon = np.rint(points + corner).astype(int).tolist()
                if own_from <= bounds(polygon).centre[axis] < own_to:
                    polygons.append(polygon)
        return polygons

    def read(self, image: Image.Image, polygons: Sequence[Polygon], vertical: bool | None = None) -> list[Line]:
        """What each polygon holds. Unless `vertical` says, one that is much taller than wide is a column."""
        crops = [_straightened(image, polygon) for polygon in polygons]
        are_columns = [crop.height >= 1.5 * crop.width if vertical is None else vertical for crop in crops]
        turned = [crop.rotate(90 * is_column, expand=True) for crop, is_column in zip(crops, are_columns, strict=True)]
        lines = []
        for polygon, crop, is_column, found in zip(polygons, crops, are_columns, self._texts(turned), strict=True):
            if is_column and self.is_east_asian and self._worth(found) < _READ_WELL and (row := _as_row(crop)):
                found = max(found, *self._texts([row]), key=self._worth)
            text, confidence = found
            text = text.translate(_WIDE if _EAST_ASIAN.search(text) else _NARROW)  # the models give either at random
            lines.append(Line(text.strip(), polygon, float(confidence), self._tesseract is not None))
        return lines

    def _texts(self, rows: Sequence[Image.Image]) -> list[tuple[str, float]]:
        if not rows:
            return []
        if self._tesseract:
            return self._tesseract.read(rows)
        result = self._ocr.recognize_txt([np.asarray(row.convert("RGB"))[..., ::-1] for row in rows])
        return list(zip(result.txts, result.scores, strict=True))

    def _worth(self, found: tuple[str, float]) -> float:
        return found[1] if self.letters.search(found[0]) else found[1] / 2


def _letters_of(script: str | None) -> regex.Pattern[str]:
    return regex.compile(rf"\p{{{'Hangul' if script == 'Kore' else script or 'L'}}}")


def _straightened(image: Image.Image, polygon: Polygon) -> Image.Image:
    """A line's image. Its corners are clockwise from the top left."""
    corners = np.array(polygon, dtype=float)
    width, height = (max(round(np.linalg.norm(corners[end] - corners[0])), 1) for end in (1, 3))
    quad = corners[[0, 3, 2, 1]].ravel().tolist()
    return image.transform((width, height), Image.Transform.QUAD, quad, Image.Resampling.BICUBIC, fillcolor="white")


def _as_row(column: Image.Image) -> Image.Image | None:
    """A column's characters set side by side. The models misread some kana on their sides, such as こ and ら."""
    grey = np.asarray(ImageOps.autocontrast(column.convert("L")))
    grey = grey if np.median(grey) > 127 else 255 - grey
    is_ink = grey < 128
    stretches = np.flatnonzero(np.diff(is_ink.any(axis=1), prepend=False, append=False)).reshape(-1, 2).tolist()
    if len(stretches) < 2 or column.width < _THINNEST:
        return None
    size = np.ptp(np.flatnonzero(is_ink.any(axis=0))) + 1
    cells = stretches
    while gaps := [
        (lower[0] - upper[1], at)
        for at, (upper, lower) in enumerate(itertools.pairwise(cells))
        if lower[1] - upper[0] <= max(1.15 * size, 0.7 * column.width)
    ]:
        _, at = min(gaps)
        cells[at : at + 2] = [[cells[at][0], cells[at + 1][1]]]
    side = column.width
    row = Image.new("L", (round(1.15 * size * len(cells) + side / 2), side), 255)
    for number, (top, bottom) in enumerate(cells):
        cell = Image.fromarray(grey[top:bottom])
        is_thin = np.ptp(np.flatnonzero(is_ink[top:bottom].any(axis=0))) < 0.3 * size
        if is_thin and not 0.55 < is_ink[top:bottom].any(axis=1).mean() < 1:  # ー and … turn with the line; ！ does not
            cell = cell.transpose(Image.Transpose.TRANSPOSE)
        corner = round(side / 4 + 1.15 * size * (number + 0.5) - cell.width / 2), (side - cell.height) // 2
        row.paste(0, corner, ImageOps.invert(cell))
    return row


def _check_recognition_model(path: Path) -> None:
    onnxruntime = import_extra("onnxruntime", "ocr")
    try:
        session = onnxruntime.InferenceSession(path.read_bytes())
    except Exception as error:  # its errors have no common class
        raise LoadError(f"{path} cannot be loaded as an ONNX model ({first_line(error)})") from None
    if "character" not in session.get_modelmeta().custom_metadata_map:
        raise LoadError(f"{path} is not one of RapidOCR's recognition models, which hold their list of characters")


class _Tesseract:
    """The `tesseract` program, for the scripts that RapidOCR's own model lacks."""

    def __init__(self, language_code: str) -> None:
        language = langcodes.get(language_code)
        self._name = language.to_alpha3()
        if not shutil.which("tesseract") or self._name not in self._run("--list-langs").split():
            raise LoadError(
                f"{language.display_name()} is read with Tesseract and its data for {self._name!r}. Install them, as "
                f"tesseract-ocr-{self._name} on Debian, or give a RapidOCR recognition model with --ocr-model"
            )

    def read(self, crops: Sequence[Image.Image]) -> list[tuple[str, float]]:
        """One run for all lines, each as a page of a TIFF."""
        first, *rest = map(self._as_print, crops)
        with tempfile.TemporaryDirectory() as folder:
            base = Path(folder, "lines")
            first.save(f"{base}.tif", save_all=True, append_images=rest)
            formats = ("-c", "tessedit_create_txt=1", "-c", "tessedit_create_tsv=1")
            self._run(f"{base}.tif", str(base), "-l", self._name, "--psm", "7", *formats)
            texts = base.with_suffix(".txt").read_text("utf-8").split("\f")  # the TSV does not tell where spaces are
            rows = [row.split("\t") for row in base.with_suffix(".tsv").read_text("utf-8").splitlines()]
        # It is more modest than RapidOCR, so the root of its confidence is taken.
        confidences: defaultdict[int, list[float]] = defaultdict(list)
        for level, page, *_, confidence, word in (row for row in rows if len(row) == 12):
            if level == "5":
                least = _UNKNOWN_WORD if regex.search(r"\p{L}{4}", word) else 0
                confidences[int(page) - 1] += [(max(float(confidence), least) / 100) ** 0.5] * len(word)
        return [(" ".join(texts[page].split()), np.mean(confidences[page] or 0).item()) for page in range(len(crops))]

    @staticmethod
    def _as_print(crop: Image.Image) -> Image.Image:
        """Dark on light, at the size that it reads best."""
        grey = ImageOps.autocontrast(crop.convert("L"))
        if np.median(np.asarray(grey)) < 128:
            grey = ImageOps.invert(grey)
        size = (max(round(grey.width * _TESSERACT_HEIGHT / grey.height), 1), _TESSERACT_HEIGHT)
        return ImageOps.expand(grey.resize(size, Image.Resampling.LANCZOS), 4, 255)

    @staticmethod
    def _run(*arguments: str) -> str:
        environment = os.environ | {"OMP_THREAD_LIMIT": "1"}  # its threads only slow it down on single lines
        try:
            done = subprocess.run(
                ["tesseract", *arguments], capture_output=True, env=environment, timeout=_TESSERACT_SECONDS, check=True
            )
        except subprocess.SubprocessError as error:
            raise InvalidFile(f"Tesseract failed ({first_line(error)})") from None
        return done.stdout.decode("utf-8", "replace")
