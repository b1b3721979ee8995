"""One small page, as each OCR tool would save it."""

import json

TEXTS = ['He said, "hi', "今日は"]
QUADS = [[[0, 8], [50, 8], [50, 28], [0, 28]], [[60, 0], [80, 0], [80, 90], [60, 90]]]
PAIRS = list(zip(TEXTS, QUADS, strict=True))
_PADDLE = [[quad, (text, 0.99)] for text, quad in PAIRS]
_EASY = [{"boxes": quad, "text": text, "confident": 0.9} for text, quad in PAIRS]
_MOKURO = {
    "img_width": 99,
    "img_height": 99,
    "blocks": [{"vertical": True, "lines": [t], "lines_coords": [q]} for t, q in PAIRS],
}
_LOG = "[2024/05/01 10:00:00] ppocr "


def _google_word(text, quad, ending):
    vertices = [{axis: value for axis, value in zip("xy", point, strict=True) if value} for point in quad]
    symbols = [{"text": text[:-1]}, {"text": text[-1], "property": {"detectedBreak": {"type": ending}}}]
    return {"boundingBox": {"vertices": vertices}, "symbols": symbols}


_WORDS = [
    _google_word("He said,", [[0, 8], [30, 8], [30, 28], [0, 28]], "SPACE"),
    _google_word('"hi', [[35, 8], [50, 8], [50, 28], [35, 28]], "EOL_SURE_SPACE"),
    _google_word(*PAIRS[1], "LINE_BREAK"),
]
_TSV = [
    "level page_num block_num par_num line_num word_num left top width height conf text",
    "1 1 0 0 0 0 0 0 99 99 -1 ",
    "4 1 1 1 1 0 0 8 50 20 -1 ",
    *(f"5 1 1 1 1 1 0 8 9 20 95.5 {word}" for word in TEXTS[0].split()),
    "4 1 1 1 2 0 60 0 20 90 -1 ",
    *(f"5 1 1 1 2 1 60 0 20 9 95.5 {word}" for word in ("今日", "は")),
]

_HOCR = """<!DOCTYPE html><html><head><meta charset=utf-8><title>Not text</title></head><body>
<div class='ocr_page' title='image "scans/p 1.png"; bbox 0 0 99 99'><p class=ocr_par>
  <span class='ocr_line' title="bbox 0 8 50 28; baseline 0 -4">
    <span class='ocrx_word' title='bbox 0 8 9 28'><b>H</b>e</span>
    <span class='ocrx_word'>said,</span><span class='ocrx_word'>&quot;hi</span><br>
  </span>
  <span class='ocr_line' title='bbox 1 1 2 2'><span class='ocrx_word'> </span></span>
  <span class='ocr_caption' title='textangle 90; bbox 60 0 80 90'>今日 は</span>
</div></body></html>"""
_ALTO = """<?xml version="1.0" encoding="UTF-8"?>
<alto xmlns="http://www.loc.gov/standards/alto/ns-v4#"><Description><MeasurementUnit>pixel</MeasurementUnit>
<sourceImageInformation><fileName>scans/p 1.png</fileName></sourceImageInformation></Description>
<Layout><Page><PrintSpace><TextBlock>
  <TextLine HPOS="0" VPOS="8" WIDTH="50" HEIGHT="20">
    <String CONTENT="He"/><SP/><String CONTENT="said,"/><SP/><String CONTENT="&quot;hi"/>
  </TextLine>
  <TextLine HPOS="60.0" VPOS="0" WIDTH="20" HEIGHT="90"><String CONTENT="今日"/><String CONTENT="は"/></TextLine>
</TextBlock></PrintSpace></Page></Layout></alto>"""

SAMPLES = {
    "hocr": _HOCR,
    "alto": _ALTO,
    "lines": "".join(f"{text}\n{quad}\n" for text, quad in PAIRS),
    "lines with markers": "::JAPANESE TEXT::\n"
    + "".join(f"{text}\n\n{quad}\n" for text, quad in PAIRS)
    + "::END TEXT::",
    "paddle 2 json": json.dumps([_PADDLE], indent=1),
    "paddle 2 printed": repr([_PADDLE]),
    "paddle 2 wrapped": "\n".join(repr(record).replace("], ", "],\n   ") for record in _PADDLE),
    "paddle 2 wrapped once": "\n".join(f"[{quad},\n  {text!r}]" for text, quad in PAIRS),
    "paddle 2 log": f"{_LOG}DEBUG: dt_boxes num : 2\n{_LOG}INFO: ****a.png****\n"
    + "\n".join(f"{_LOG}INFO: {r}" for r in _PADDLE),
    "paddle 3": json.dumps({"res": {"dt_polys": QUADS[::-1] * 2, "rec_texts": TEXTS, "rec_polys": QUADS}}),
    "paddle 3 service": json.dumps(
        {"result": {"ocrResults": [{"prunedResult": {"rec_texts": TEXTS, "rec_polys": QUADS}}]}}
    ),
    "ppocrlabel": "a/b.png\t"
    + json.dumps([{"transcription": t, "points": q} for t, q in [*PAIRS, ("TEMPORARY", QUADS[0])]]),
    "easyocr printed": repr([(quad, text, 0.9) for text, quad in PAIRS])
    .replace("50", "np.int32(50)")
    .replace("0.9", "np.float64(0.9)"),
    "easyocr paragraphs": json.dumps([[quad, text] for text, quad in PAIRS]),
    "easyocr objects": json.dumps(_EASY),
    "easyocr json mode": repr(list(map(json.dumps, _EASY))),
    "rapidocr": json.dumps([{"box": quad, "txt": text, "score": 0.9} for text, quad in PAIRS]),
    "mokuro": json.dumps(_MOKURO),
    "mokuro volume": json.dumps({"pages": [_MOKURO | {"img_path": "1.jpg"}]}),
    "icdar": "".join(f"{','.join(str(n) for point in q for n in point)},{t}\n" for t, q in [*PAIRS, ("###", QUADS[0])]),
    "tesseract": "\n".join(row.replace(" ", "\t") for row in _TSV),
    "google": json.dumps(
        {"responses": [{"fullTextAnnotation": {"pages": [{"blocks": [{"paragraphs": [{"words": _WORDS}]}]}]}}]}
    ),
}
