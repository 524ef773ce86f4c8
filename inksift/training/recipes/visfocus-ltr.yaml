# VisFocus learns to read, on eight GPUs: a batch of 32. The authors stopped at about 200,000 steps.
stage: ltr
max_length: 1480
max_steps: 400000
learning_rate: 1.0e-4
lr_scheduler_type: cosine
warmup_steps: 2000
weight_decay: 0.05
per_device_train_batch_size: 1
gradient_accumulation_steps: 4
