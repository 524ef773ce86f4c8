"""
The compression algorithms, as functions of tensors that do not depend on any particular model.

A page is cut into square *crops*: a grid of *tiles*, and often a *global view* of the whole page. The vision encoder
splits a crop into *patches*. The connector of the *host* model turns each block of patches, a *cell*, into one decoder
token. A *resolved* config is one whose defaults the host's `resolve_compression` has filled in.
"""
