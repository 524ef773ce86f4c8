"""
The default model, given only the text that the recogniser reads on a page.

Without arguments it is a runtime for `inksift bench`. With `SET...`, it is scored against the stock model.
"""

import argparse
import json
import sys
from pathlib import Path

import torch

import inksift
from inksift.documents.document import load_page
from inksift.documents.lines import lines_of
from inksift.documents.recognition import recognize_words
from inksift.evaluation.accuracy import accuracy_table, compare
from inksift.evaluation.layouts import read_sets
from inksift.evaluation.prediction_file import PredictionFile
from inksift.evaluation.predictions import predict
from inksift.evaluation.variants import Variant, list_variants
from inksift.modeling.packed_linear import int8_products


class TextAlone(inksift.Reader):
    def __init__(self, qa):
        self.qa = qa

    def __repr__(self):
        return "text alone"

    def read(self, sheet, questions, options):
        prompts = options.prompts(questions, self.qa.model.config.answer_instruction)
        answers = self.answers(sheet.image, prompts, options.generate_kwargs["max_new_tokens"])
        return [[inksift.Reading(*each)] for each in answers]

    @torch.no_grad()
    def answers(self, page, prompts, max_new_tokens):
        """Yield the text and the probability of each answer."""
        model, processor = self.qa.model, self.qa.processor
        text = "\n".join(line.text.replace("\t", "  ") for line in lines_of(1, recognize_words(page) or ()))
        for prompt in prompts:
            chat = [{"role": "user", "content": [{"type": "text", "text": f"{text}\n{prompt}"}]}]
            ids = processor.tokenizer(
                processor.apply_chat_template(chat, add_generation_prompt=True), return_tensors="pt"
            )
            with int8_products(True):
                output = model.generate(
                    **ids, max_new_tokens=max_new_tokens, return_dict_in_generate=True, output_scores=True
                )
            steps = model.compute_transition_scores(output.sequences, output.scores, normalize_logits=True)
            answer = processor.decode(output.sequences[0, -steps.shape[1] :], skip_special_tokens=True)
            yield answer.strip().removesuffix("."), float(steps.sum().exp())


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("sets", type=Path, nargs="*")
parser.add_argument("--predictions", type=Path, default=Path("predictions.jsonl"))
parser.add_argument("--max-new-tokens", type=int, default=32)
options, reader = parser.parse_args(), TextAlone(inksift.pipeline(cached_pages=0))
if options.sets:
    sets, saved = (
        [each for path in options.sets for each in read_sets(path, None, None)],
        PredictionFile(options.predictions),
    )
    questions, stock = (
        [each for own in sets for each in own.questions],
        list_variants(reader.qa.model.name_or_path, ["none"], []),
    )
    alone = [Variant(repr(reader), inksift.CompressionConfig("none"), ocr=False)]
    results = predict(reader.qa, questions, stock, saved, options.max_new_tokens)
    results |= predict(inksift.pipeline(reader), questions, alone, saved, options.max_new_tokens)
    print("\n\n".join(f"{each.heading}\n\n{accuracy_table(each)}" for each in compare(sets, results, {})))
else:
    for request in map(json.loads, sys.stdin):
        ((answer, _),) = reader.answers(load_page(request["image"]), [request["prompt"]], request["max_new_tokens"])
        print(json.dumps({"answer": answer}), flush=True)
