site_name: emnist-io
site_description: A faster drop-in for PyTorch's DataLoader
docs_dir: docs
site_dir: build/site
strict: true
hooks: [docs/mkdocs_hook.py]
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy, search.highlight]
extra_css: [docs/site.css]
markdown_extensions:
  - tables
  - toc: {permalink: true}
  - pymdownx.highlight
  - pymdownx.superfences
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
# docs/mkdocs_hook.py gives the site the repository's own layout, so these paths start at its root.
nav:
  - Home: README.md
  - Getting started:
      - docs/getting-started/drop-in.md
      - docs/getting-started/tutorial.md
      - Examples: examples/README.md
  - Guides:
      - docs/guides/custom-datasets.md
      - docs/guides/opening-files.md
      - docs/guides/augmentation.md
      - docs/guides/fine-tuning.md
      - docs/guides/kaggle.md
      - docs/guides/regression-and-multi-label.md
      - docs/guides/segmentation.md
      - docs/guides/hugging-face.md
      - docs/guides/multi-gpu.md
      - docs/guides/reproducibility.md
      - docs/guides/large-data.md
      - docs/guides/detector-frames.md
      - docs/guides/profiling.md
      - docs/guides/troubleshooting.md
  - Reference:
      - docs/reference/api.md
      - docs/reference/loader.md
      - docs/reference/datasets.md
      - docs/reference/transforms.md
      - docs/reference/opening-rules.md
      - docs/reference/stored-formats.md
      - docs/reference/remote-data.md
      - docs/reference/frames.md
      - docs/reference/dali.md
      - docs/reference/saving-tensors.md
      - docs/reference/ocr-program.md
      - docs/benchmarks.md
      - Changelog: CHANGELOG.md
  - Internals:
      - docs/architecture.md
      - CONTRIBUTING.md
