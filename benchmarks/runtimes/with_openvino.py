"""A runtime for `inksift bench --runtime`: an exported model in optimum-intel. Run it in its own environment."""

import argparse
import json
import os
import sys

os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"

from optimum.intel import OVModelForVisualCausalLM
from PIL import Image
from transformers import AutoProcessor

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", help="from optimum-cli export openvino")
folder = parser.parse_args().folder
model, processor = OVModelForVisualCausalLM.from_pretrained(folder), AutoProcessor.from_pretrained(folder)

for request in map(json.loads, sys.stdin):
    content = [{"type": "image"}, {"type": "text", "text": request["prompt"]}]
    prompt = processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
    inputs = processor(images=[Image.open(request["image"]).convert("RGB")], text=prompt, return_tensors="pt")
    tokens = model.generate(**inputs, max_new_tokens=request["max_new_tokens"])[0, inputs["input_ids"].shape[1] :]
    print(json.dumps({"answer": processor.decode(tokens, skip_special_tokens=True)}), flush=True)
