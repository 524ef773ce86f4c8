# VisFocus's fine-tuning of size B on OCR-VQA, on eight GPUs: a batch of 144.
stage: qa
max_steps: 50000
learning_rate: 1.0e-4
lr_scheduler_type: cosine
weight_decay: 0.01
per_device_train_batch_size: 3
gradient_accumulation_steps: 6
bf16: true
