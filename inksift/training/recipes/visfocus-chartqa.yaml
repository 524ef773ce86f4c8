# VisFocus's fine-tuning of size B on ChartQA, on eight GPUs: a batch of 72.
stage: qa
max_steps: 15000
learning_rate: 2.0e-4
lr_scheduler_type: cosine
weight_decay: 0.01
per_device_train_batch_size: 3
gradient_accumulation_steps: 3
bf16: true
