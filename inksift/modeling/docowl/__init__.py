"""
The mPLUG-DocOwl 1.5 model, with token compression.

Its template is `USER: <|image|>question ASSISTANT: answer</s>`, and it was trained on one page for each conversation.
A bare question gets a short answer from all variants but stage1. Chat and Omni also take the ending " Answer the
question with detailed explanation." Omni and stage1 take "Recognize text in the image." and "Convert the picture to
Markdown syntax."

It differs from the original code in these points:

- `<|image|>` takes the id of the byte 0xFF, which no UTF-8 text has, so the vocabulary keeps its size.
- The image branch of a layer is `image_k_proj`, `image_v_proj` and two `image_` norms. The rest has LLaMA's names.
- The H-Reducer's convolutions are stored as the equal linear layers, and its unused `ln_q` is dropped. Only
  H-Reducers of one row, such as the released 1x4, are supported.
- The original rounds its rotary frequencies in float16. Ours does not, so expect small differences there.

As in the original, the processor drops transparency and ignores EXIF rotation. The pipeline applies both.
"""
