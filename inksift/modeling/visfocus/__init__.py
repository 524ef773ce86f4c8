"""
VisFocus: a vision encoder that the question guides.

| To get | Use |
|---|---|
| Size S or B | `VisFocusConfig.from_size("small")` or `"base"` |
| ViLMA on some stages, or the paper's baseline | `vilma_stages=[3, 4]`, counted from 1, or `[]` |
| Prompt dropout in training | `prompt_dropout=0.5` |
| The question drawn on the page | `render_question=True` in the processor |
| Another resolution | `model.set_image_size((1024, 768))`, and the same in the image processor's `size` |
| Where each part of the page looked in the question | `output_vilma_attentions=True` |
| One page for several calls | `page_features=model.get_page_features(pixel_values)` |

Unlike the official code, padding is masked so that a batch equals single calls, the frozen prompt encoder stays in
eval mode, position tables can be resampled, pages are not augmented, and the task token is the same in every stage.
Questions and answers end with T5's `</s>`, since the official data code was not published.

The official code's departures from the paper are kept for parity: shifted windows have no mask, ViLMA has position
tables and mixes half and half, the query projections in merges are random and frozen, and a task token follows the
visual tokens. On Donut, ViLMA is the paper's plain residual, with trained queries and no position tables.
"""
