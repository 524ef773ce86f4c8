# TokenCorr's fine-tuning of DocOwl 1.5, for four GPUs: a batch of 256.
compression: tokencorr
lora: true
num_train_epochs: 1
learning_rate: 1.0e-4
per_device_train_batch_size: 1
gradient_accumulation_steps: 64
# The paper does not give the rest, which is that of DocOwl's own LoRA script.
lora_rank: 128
lora_alpha: 256
lora_dropout: 0.05
lr_scheduler_type: cosine
warmup_steps: 0.03
bf16: true
activation_checkpointing: true
