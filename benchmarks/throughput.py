"""
Pages a second through `generate`, in batches, on random weights at real sizes: `python -m benchmarks.throughput`.

It is meant for a GPU, and downloads nothing. Reading and cropping the pages is not timed.
"""

import argparse
import statistics
import time

from tabulate import tabulate

from inksift.modeling.hardware import choose_device, hardware, versions
from tests import real_sizes

NEW_TOKENS = 8


def seconds(model, inputs, compression):
    start = time.perf_counter()
    # Reading the tokens waits for the device.
    model.generate(**inputs, compression=compression, min_new_tokens=NEW_TOKENS, max_new_tokens=NEW_TOKENS).tolist()
    return time.perf_counter() - start


def measure(name, device, options):
    """Rows of the table. The settings take turns, after one round to warm up."""
    (model, processor), settings = real_sizes.build(name, device, options.layers), real_sizes.COMPRESSIONS[name]
    for size in options.batch_sizes:
        inputs = real_sizes.invoices(model, processor, size)
        _, *rounds = ([size / seconds(model, inputs, each) for each in settings] for _ in range(1 + options.repeats))
        for place, setting in enumerate(settings):
            rates, gains = [each[place] for each in rounds], [each[place] / each[0] for each in rounds]
            spread = f"{statistics.median(rates):.2f} ({min(rates):.2f} to {max(rates):.2f})"
            yield name, size, setting, spread, f"{statistics.median(gains):.2f}x"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=real_sizes.COMPRESSIONS, default=list(real_sizes.COMPRESSIONS))
    parser.add_argument("--batch-sizes", nargs="+", type=int, default=[1, 8])
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--layers", type=int, help="cut the hosts to this depth, for a quick trial")
    parser.add_argument("--device")
    options = parser.parse_args()
    device = choose_device(options.device)
    print(hardware(device) | versions())
    rows = [row for name in options.models for row in measure(name, device, options)]
    print(tabulate(rows, ["Model", "Batch", "Compression", "Pages a second", "Speed-up"], "github"))
