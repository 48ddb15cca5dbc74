site_name: Regraft
site_description: A declarative rule engine for migrating model weights
site_dir: build/site
use_directory_urls: false  # So the pages also open from the disk. Search needs a server.
strict: true
exclude_docs: requirements.txt
hooks: [tools/mkdocs_hook.py]
watch: [examples]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # The site fetches nothing from other hosts.
  icon: {logo: material/source-merge}
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
    - navigation.tabs
    - search.highlight
    - toc.integrate
  palette:
    - {media: '(prefers-color-scheme: light)', scheme: default, primary: teal, accent: teal}
    - {media: '(prefers-color-scheme: dark)', scheme: slate, primary: teal, accent: teal}
extra_css: [site.css]

plugins:
  - search:
      separator: '[\s\-.,:=/()\[\]`]+'  # So that `follow` finds `source.follow`.

markdown_extensions:
  - pymdownx.highlight: {pygments_lang_class: true}
  - pymdownx.superfences
  - toc:
      permalink: true
      # The same anchors as on GitHub.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

nav:
  - Getting started:
      - Overview: index.md
      - Installing: install.md
      - Tutorial: tutorial.md
      - Glossary: glossary.md
  - Guides:
      - Writing a recipe:
          - cookbook.md
          - suggest.md
          - review.md
          - verify.md
          - Examples: examples/README.md
      - Training:
          - state.md
          - lifecycle.md
          - A guide for teams: examples/chain/README.md
      - Kinds of model:
          - adapters.md
          - merging.md
          - Quantized models: quantized.md
          - transformers models: transformers.md
          - diffusers pipelines: pipelines.md
      - Sources and storage:
          - remote.md
          - DeepSpeed, Flax and ONNX: readers.md
          - Keras: keras.md
          - Archives: archives.md
          - Many machines: scale.md
  - Reference:
      - Recipes: recipes.md
      - Library sets: library.md
      - Command: command.md
      - Formats: formats.md
      - Python: python.md
      - C++: cpp.md
  - About:
      - Guarantees: guarantees.md
      - Performance: performance.md
      - Architecture: architecture.md
