"""Draw the README's animation from the start of the demo's three games.

python scripts/animate_demo.py
"""

from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from visual_foresight.evaluation.demo import demo_plays
from visual_foresight.report.demo import COLOURS, Play

OUT = Path(__file__).parent.parent / "docs/demo.gif"
TITLES = {"clean": "No attack", "attacked": "Attacked at 1/255", "guarded": "Attacked, with the guard"}
STEPS, STEPS_PER_PICTURE, MILLISECONDS = 600, 2, 50
SIDE, MARGIN, CAPTION = 252, 8, 26


def picture(plays: dict[str, Play], step: int) -> Image.Image:
    image = Image.new("RGB", (len(plays) * (SIDE + MARGIN) + MARGIN, SIDE + 2 * CAPTION), "white")
    pen, font = ImageDraw.Draw(image), ImageFont.load_default(16)
    for place, (name, play) in enumerate(plays.items()):
        left = MARGIN + place * (SIDE + MARGIN)
        frame = Image.fromarray(play.clean_frames[step][0]).resize((SIDE, SIDE), Image.Resampling.NEAREST)
        image.paste(frame, (left, CAPTION))
        status = f"Score {play.scores[step]:g}" + (", alarm" if play.alarms and play.alarms[step] else "")
        pen.text((left, 4), TITLES[name], COLOURS[name], font)
        pen.text((left, CAPTION + SIDE + 3), status, "black", font)
    return image


if __name__ == "__main__":
    plays, *_ = demo_plays("zoo:pong", seed=0, max_steps=STEPS)
    pictures = [picture(plays, step) for step in range(0, STEPS, STEPS_PER_PICTURE)]
    palette = pictures[len(pictures) // 2].quantize(64)
    first, *rest = (each.quantize(palette=palette, dither=Image.Dither.NONE) for each in pictures)
    first.save(OUT, save_all=True, append_images=rest, duration=MILLISECONDS, loop=0)
