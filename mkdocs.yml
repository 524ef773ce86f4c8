site_name: inksift
site_dir: build/site
strict: true
use_directory_urls: false
exclude_docs: "*.py"
hooks: [docs/site_hooks.py]
validation: {anchors: warn, omitted_files: warn, unrecognized_links: warn}
theme: {name: readthedocs, highlightjs: false}
markdown_extensions: [pymdownx.highlight: {noclasses: true}, pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            heading_level: 3
            # As in Transformers, a docstring lists the keyword arguments that `kwargs` stands for.
            docstring_options: {warn_unknown_params: false, warn_missing_types: false, returns_multiple_items: false}
nav:
  - index.md
  - The papers' models: [tokencorr.md, visfocus.md, converting.md, training.md, ablations.md]
  - Questions: [usage.md, models.md, compression.md, documents.md, gpu.md, serving.md]
  - Invoices and receipts: [extraction.md, review.md]
  - Figures: [results.md, evaluation.md]
  - Reference: [reference.md, api.md, glossary.md, CHANGELOG.md]
  - Development: [architecture.md, CONTRIBUTING.md]
