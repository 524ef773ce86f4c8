# VisFocus's fine-tuning of size B on AI2D, on eight GPUs: a batch of 32.
stage: qa
max_steps: 30000
learning_rate: 5.0e-5
lr_scheduler_type: cosine
weight_decay: 0.01
per_device_train_batch_size: 2
gradient_accumulation_steps: 2
bf16: true
