site_name: fastmlp
site_description: The fastest way to train and run a multilayer perceptron on a CPU
site_dir: build/site
strict: true

nav:
  - index.md
  - Jobs:
      - guide.md
      - scikit-learn.md
      - tabular.md
      - surrogates.md
      - deployment.md
      - dask.md
      - examples.md
  - Look-up:
      - reference.md
      - maths.md
      - limits.md
      - performance.md
      - format.md
      - tabular-format.md
      - platforms.md
      - architecture.md
      - Changelog: changelog.md

validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn

theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]

markdown_extensions:
  - pymdownx.superfences
  - pymdownx.snippets:
      check_paths: true
  - toc:
      permalink: true
      toc_depth: 4

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            filters: ["!^_", "!^(from_state|restore|state|objective|target_widths|targets|scipy_options|rule|bounds)$"]
            heading_level: 3
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
            docstring_options:
              warn_missing_types: false
