"""Answers one DocDownstream test set, and prints the lines that the DocOwl authors' evaluator reads."""

import argparse
import json
from pathlib import Path

from PIL import Image
from tqdm import tqdm

import inksift

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", help="a converted DocOwl checkpoint")
parser.add_argument("data", type=Path, help="the DocDownstream-1.0 folder")
parser.add_argument("dataset", help="such as DocVQA")
parser.add_argument("compression", help="such as tokencorr")
options = parser.parse_args()

# The pipeline would turn pages upright and trim answers, which the authors' evaluation does not.
qa = inksift.pipeline(options.model, compression=options.compression)
model, processor = qa.model, qa.processor
for line in tqdm((options.data / "test" / f"{options.dataset}_test.jsonl").read_bytes().splitlines()):
    row = json.loads(line)
    question, answer = (message["content"] for message in row["messages"])
    chat = [{"role": "user", "content": "<|image|>" + question.replace("<|image|>", "")}]
    prompt = processor.apply_chat_template(chat, add_generation_prompt=True)
    with Image.open(options.data / row["image"][0]) as page:
        inputs = processor(images=page, text=prompt, return_tensors="pt").to(model.device)
    tokens = model.generate(**inputs)[0, inputs["input_ids"].shape[1] :]
    prediction = processor.decode(tokens, skip_special_tokens=True).strip()
    print(json.dumps(row | {"model_answer": prediction, "gt_answer": answer}), flush=True)
