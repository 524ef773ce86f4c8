"""
Packs the questions on each page into one conversation, so that a training step learns them all from one prefill.

It takes the pages with the most questions, and words each question as SmolVLM's pipeline does.
"""

import argparse
import json
from pathlib import Path

from inksift import TokenCorrIdefics3Config
from inksift.evaluation.data import by_page, read_questions

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", metavar="DATA", type=Path)
    parser.add_argument("--pages", type=int, default=16)
    parser.add_argument("--questions", type=int, default=12, help="the most on a page")
    options = parser.parse_args()
    instruction = TokenCorrIdefics3Config().answer_instruction
    for page in sorted(by_page(read_questions(options.data)).values(), key=len, reverse=True)[: options.pages]:
        messages = [
            {"role": role, "content": content}
            for question in page[: options.questions]
            for role, content in (("user", question.text + instruction), ("assistant", question.answers[0]))
        ]
        print(json.dumps({"image": [str(page[0].image.resolve())], "messages": messages}))
