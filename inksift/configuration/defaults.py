"""Defaults that the command line shows without importing Transformers."""

TASK = "document-question-answering"
DEFAULT_MODEL = "HuggingFaceTB/SmolVLM-500M-Instruct"
# The default model's crops: the side of one in pixels, and the most crops in a row or a column.
DEFAULT_CROPS = (512, 4)
# The height in pixels to which sifting scales a page's smaller print.
PRINT_SIZE = 9
BRIEF_ANSWER = "\nGive a very brief answer."
# How many requests are sent to a server at once.
CONCURRENCY = 4
# The most pages in a batch. On a CPU, batching speeds up only decoding, and a few pages give most of that gain.
BATCH_SIZE, CPU_BATCH_SIZE = 32, 4
CACHED_PAGES = 5
MAX_PAGES_READ = 3
# The confidence under which an answer is declined, or shown with a warning.
UNSURE_BELOW = 0.25
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
MAX_NEW_TOKENS = 64
SWINV2_MODEL = "microsoft/swinv2-small-patch4-window16-256"
T5_MODELS = {"small": "google-t5/t5-small", "base": "google-t5/t5-base"}
# The limits of `inksift serve`.
MAX_UPLOAD_MB, MAX_SERVED_PAGES, MAX_QUEUE = 25, 500, 32
# How many pages of each data set `inksift bench` times, one at a time.
TIMED_PAGES = 5
SCHEMAS = ("receipt", "invoice", "receipt-items", "invoice-items")
# The training stages of VisFocus: learning to read, masked prompts, and question answering.
STAGES = ("ltr", "lmpm", "qa")
SYNTHETIC_LAYOUTS = ("form", "table", "paragraph")
# Each metric's name, and its title in a table.
METRICS = {
    "anls": "ANLS",
    "relaxed_accuracy": "Relaxed accuracy",
    "exact_match": "Exact match",
    "due_f1": "F1",
    "wtq": "WTQ accuracy",
    "vqa_accuracy": "VQA accuracy",
    "cider": "CIDEr",
}
