# VisFocus's localised masked prompt modelling, on eight GPUs: a batch of 48.
stage: lmpm
prompt_encoder: google-t5/t5-small  # google-t5/t5-base for size B
prompt_dropout: 0.5
max_steps: 400000
learning_rate: 1.0e-4
lr_scheduler_type: cosine
warmup_steps: 4000
weight_decay: 0.01
per_device_train_batch_size: 2
gradient_accumulation_steps: 3
bf16: true
