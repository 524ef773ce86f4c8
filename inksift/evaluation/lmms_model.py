"""inksift's pipeline as a model of lmms-eval."""

from typing import Any

from lmms_eval.api.model import lmms
from tqdm import tqdm

from ..configuration.compression import CompressionConfig
from ..configuration.defaults import DEFAULT_MODEL
from ..pipeline import pipeline


class Inksift(lmms):
    """
    The lmms-eval model `inksift`, which runs `generate_until` tasks through the pipeline.

    Args:
        pretrained: Any model that `inksift.pipeline` takes.
        compression: The name of a compression method.
        device: The device, which is chosen automatically by default.
        dtype: The dtype, which is chosen automatically by default.
        batch_size: Unused: requests are answered in order, and those on one page share its cache.
        **settings: The settings of `compression`, as in `compression=tokencorr,keep_ratio=0.5`.
    """

    def __init__(
        self,
        pretrained: str = DEFAULT_MODEL,
        compression: str | None = None,
        device: str | None = None,
        dtype: str | None = None,
        batch_size: Any = 1,
        **settings: Any,
    ) -> None:
        super().__init__()
        if settings and compression is None:
            raise ValueError(f"{min(settings)} is no argument of this model, or needs compression= to name a method")
        config = None if compression is None else CompressionConfig.parse({"method": compression} | settings)
        # Add no instruction, since a task's own prompt says how to answer.
        self.qa = pipeline(pretrained, compression=config, device=device, dtype=dtype, instruction="")

    def generate_until(self, requests: list[Any]) -> list[str]:
        """Answer each of `requests`, which must have exactly one image, and cut the answer at its stop strings."""
        answers = []
        for request in tqdm(requests, unit="answer"):
            question, generation, to_visuals, index, task, split = request.args
            pages = to_visuals(self.task_dict[task][split][index]) or []
            if len(pages) != 1:
                raise ValueError(f"{task}, document {index}: has {len(pages)} images, and inksift reads one at a time")
            kwargs = {name: generation[name] for name in ("max_new_tokens", "num_beams") if name in generation}
            if generation.get("do_sample"):
                kwargs |= {
                    name: generation[name] for name in ("do_sample", "temperature", "top_p") if name in generation
                }
            answer = self.qa(pages[0], question.replace("<image>", ""), **kwargs)[0]["answer"]
            stops = generation.get("until") or []
            for stop in filter(None, [stops] if isinstance(stops, str) else stops):
                answer = answer.partition(stop)[0]
            answers.append(answer)
        return answers

    def loglikelihood(self, requests: list[Any]) -> list[tuple[float, bool]]:
        """Raise `NotImplementedError`, since tasks that score given continuations are not supported."""
        raise NotImplementedError("inksift runs the tasks whose output_type is generate_until")

    def generate_until_multi_round(self, requests: list[Any]) -> list[str]:
        """Raise `NotImplementedError`, since tasks with several rounds are not supported."""
        raise NotImplementedError("inksift runs the tasks whose output_type is generate_until")
