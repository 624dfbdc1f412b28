"""Colours that readers with any common colour blindness can tell apart. No view relies on colour alone."""

from bisect import bisect_right

# ColorBrewer's RdYlBu: cliffs stand out warm, and what is near the ceiling recedes into blue.
SHARE_STEPS = (0.1, 0.25, 0.5, 0.7, 0.85)
SHARE_COLOURS = ("#d73027", "#fc8d59", "#fee090", "#e0f3f8", "#91bfdb", "#4575b4")
SHARE_INKS = ("#ffffff", "#000000", "#000000", "#000000", "#000000", "#ffffff")

# Okabe and Ito's palette, without its yellow, which is faint on white.
SERIES_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#000000")
SERIES_MARKERS = ("o", "s", "^", "D", "v", "P", "*", "h")

GOOD, WARNING, BAD = "#56b4e9", "#e69f00", "#d55e00"


def share_step(share: float) -> int:
    return bisect_right(SHARE_STEPS, share)


def share_colours(share: float) -> tuple[str, str]:
    """The ink and the background of a heat map's cell."""
    step = share_step(share)
    return SHARE_INKS[step], SHARE_COLOURS[step]
