"""
Trains the network of `rotate="auto"` on text that it draws itself: `train_orientation.py FONT_FOLDER`.

The shipped weights saw Debian's fonts-dejavu, fonts-liberation, fonts-freefont-ttf, fonts-urw-base35, fonts-noto-core
and fonts-wqy-microhei. It needs fontTools, which comes with matplotlib.
"""

import argparse
import random
import re
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import torch
from fontTools.ttLib import TTFont
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps
from safetensors.torch import save_file

from inksift.documents.orientation import PATCH, WEIGHTS, letter_patches

ENGLISH = re.findall(r"[A-Za-z]+[.,:]?", " ".join(topics.values()))
# Cyrillic, Greek, Arabic, Hebrew, Devanagari, Thai, kana, Chinese and Korean, which must not look like turned Latin.
SCRIPTS = [(0x410, 0x44F), (0x3B1, 0x3C9), (0x627, 0x64A), (0x5D0, 0x5EA), (0x915, 0x939), (0xE01, 0xE2E)]
SCRIPTS += [(0x3042, 0x3093), (0x4E00, 0x9000), (0xAC00, 0xD7A3)]


def fonts_by_script(folder):
    found = {script: [] for script in [None, *SCRIPTS]}
    for path in sorted(folder.rglob("*.[to]t[fc]")):
        letters = TTFont(path, fontNumber=0, lazy=True).getBestCmap() or {}
        is_latin = letters.get(ord("a")) == "a" and letters.get(ord("1")) == "one" and ord("é") in letters
        for script in found:
            if is_latin if script is None else script[0] in letters:
                found[script].append(path)
    return {script: paths for script, paths in found.items() if paths}


def word(script, case, digits):
    if random.random() < digits:
        return random.choice(["{}", "{}.{:02}", "${},{:03}", "{}/{}", "({})"]).format(*random.sample(range(999), 2))
    if script is None:
        return case(random.choice(ENGLISH))
    return "".join(chr(random.randint(*script)) for _ in range(random.randint(2, 8)))


def scanned_text(fonts):
    script = None if random.random() < 0.7 else random.choice(list(fonts))
    font, page = ImageFont.truetype(random.choice(fonts[script]), 28), Image.new("L", (700, 300), 255)
    case, digits = random.choice([str, str, str.upper, str.title]), random.choice([0, 0.1, 0.3, 0.8])
    for top in range(10, 260, random.randint(31, 60)):
        line = (" " * random.choice([1, 1, 2, 5])).join(word(script, case, digits) for _ in range(8))
        ImageDraw.Draw(page).text((10, top), line, 0, font)
    scale = random.uniform(0.35, 1)
    page = page.rotate(random.gauss(0, 2), Image.Resampling.BILINEAR, fillcolor=255)
    page = page.resize((int(700 * scale * random.uniform(0.65, 1.2)), int(300 * scale)), Image.Resampling.LANCZOS)
    pixels = np.asarray(page.filter(ImageFilter.GaussianBlur(random.uniform(0, 1.2) * scale)), float)
    if random.random() < 0.4:
        pixels = 255.0 * (pixels + np.random.normal(0, random.uniform(0, 25), pixels.shape) > random.uniform(110, 190))
    page = Image.fromarray((pixels + np.random.normal(0, 4, pixels.shape)).clip(0, 255).astype(np.uint8))
    return ImageOps.expand(page, 20, 255)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("fonts", type=Path)
fonts = fonts_by_script(parser.parse_args().fonts)
random.seed(0), np.random.seed(0), torch.manual_seed(0)
patches = torch.from_numpy(np.concatenate([letter_patches(scanned_text(fonts)) for _ in range(3000)]))

linear, relu = torch.nn.Linear, torch.nn.ReLU
network = torch.nn.Sequential(linear(PATCH**2, 160), relu(), linear(160, 64), relu(), linear(64, 1))
optimizer, steps = torch.optim.AdamW(network.parameters(), weight_decay=0.05), 8000
schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=steps)
for _ in range(steps):
    batch = patches[torch.randint(len(patches), (256,))]
    scores = network(torch.stack([batch.rot90(-turns, (1, 2)) for turns in range(4)], dim=1).flatten(2))[..., 0]
    optimizer.zero_grad()
    scores.log_softmax(-1)[:, 0].mean().neg().backward()
    optimizer.step()
    schedule.step()
print(f"{len(patches)} patches; {(scores.argmax(-1) == 0).float().mean():.0%} of the last batch are right")
save_file({name: weight.half() for name, weight in network.state_dict().items()}, str(WEIGHTS))
