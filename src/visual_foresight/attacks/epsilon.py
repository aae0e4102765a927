"""Epsilon: the largest change to any pixel, as a share of the pixel range."""

from fractions import Fraction

from visual_foresight.core.errors import SettingError

# 1/255 written to four decimals is 0.0039; anything that close to a whole gray level is taken to mean it.
SNAP_LEVELS = 0.00005 * 255


def parse_epsilon(given: str | float) -> float:
    """Accepts 0.003 and "1/255". Refuses a bare 8, and a bare 1, which is more often meant as 1/255 than as 255/255."""
    text = str(given).replace(" ", "")
    try:
        value = float(Fraction(text) if "/" in text else text)
    except (ValueError, ZeroDivisionError):
        raise SettingError(f"Epsilon {given!r} is not a number. Write it like 1/255 or 0.003.") from None
    if 1 <= value <= 255 and "/" not in text:
        raise SettingError(
            f"Epsilon is a share of the pixel range, so {text} is too large. Did you mean {value:g}/255?"
        )
    if not 0 <= value <= 1:
        raise SettingError(f"Epsilon must be between 0 and 255/255, not {text}.")
    levels = round(value * 255)
    return levels / 255 if levels and abs(value * 255 - levels) <= SNAP_LEVELS else value


def is_eight_bit(eps: float) -> bool:
    """A whole number of gray levels fits 8-bit frames. Any other epsilon exists only on float frames."""
    return abs(eps * 255 - round(eps * 255)) < 1e-9


def in_words(eps: float) -> str:
    return f"{round(eps * 255)}/255" if is_eight_bit(eps) else f"{eps:g}"
