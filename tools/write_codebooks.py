"""Writes src/formats/codebooks.h from the points that the `gguf` package decodes. Run it in the repository's root."""

from pathlib import Path

import gguf.quants
import numpy as np

HEAD = """\
/* The codebooks of the IQ1, IQ2 and IQ3 types, which are part of GGUF. tools/write_codebooks.py writes this file.
 *
 * A list calls X with each point in turn, so that C and CUDA can build the table that suits them as they compile.
 * A point is 16 bits: 8 digits of 2 bits, or in IQ3 4 digits of 4 bits, the lowest first. A digit names a level. */
#ifndef HR_FORMATS_CODEBOOKS_H
#define HR_FORMATS_CODEBOOKS_H

// clang-format off

/* The level of value `i` of a point: -1, 0 or 1; 8, 25 or 43; 4, 12 and so on to 52, or 62; 1, 3 and so on to 15. */
#define HR_IQ1_LEVEL(point, i) (((point) >> 2 * (i) & 3) - 1)
#define HR_IQ2_LEVEL(point, i) (8 + ((point) >> 2 * (i) & 3) * 35 / 2)
#define HR_IQ3_XXS_LEVEL(point, i) ((int)(0x3e342c241c140c04 >> 8 * ((point) >> 4 * (i) & 7) & 0xff))
#define HR_IQ3_S_LEVEL(point, i) (1 + 2 * ((point) >> 4 * (i) & 7))
"""
BOOKS = {"IQ1": "IQ1_S", **{name: name for name in ["IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"]}}
POINTS_IN_LINE = 11


def points_of(type_name: str) -> list[int]:
    codec = getattr(gguf.quants, type_name)
    codec.init_grid()
    levels = codec.grid.reshape(codec.grid_shape)
    digits = np.searchsorted(np.unique(levels), levels)
    return list((digits << np.arange(0, 16, 16 // levels.shape[1])).sum(axis=1))


def main() -> None:
    text = HEAD
    for name, type_name in BOOKS.items():
        calls = [f"X(0x{point:04x})" for point in points_of(type_name)]
        lines = [" ".join(calls[at : at + POINTS_IN_LINE]) for at in range(0, len(calls), POINTS_IN_LINE)]
        text += f"\n/* {len(calls)} points */\n" + " \\\n    ".join([f"#define HR_{name}_POINTS(X)", *lines]) + "\n"
    Path("src/formats/codebooks.h").write_text(text + "// clang-format on\n\n#endif\n")


if __name__ == "__main__":
    main()
