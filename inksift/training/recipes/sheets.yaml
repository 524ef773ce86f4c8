# Teaches SmolVLM to read sheets, and to end at once where a page has no answer.
# The data is that of `inksift data documents`. On a GPU, add --lora-vision --bf16 and a larger batch.
compression: sift
pack_questions: true
# The tower cache stays on, so that the teacher and the adapter share one pass of the vision encoder.
teacher_weight: 0.5
lora: true
lora_rank: 16
lora_alpha: 16
lora_dropout: 0.0
num_train_epochs: 1
learning_rate: 3.0e-4
warmup_steps: 10
adam_beta2: 0.98
logging_steps: 10
save_steps: 25
save_total_limit: 2
