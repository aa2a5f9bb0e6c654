# `make docs` builds the manual into build/site. The navigation comes from docs/index.md.
site_name: duraspec
site_dir: build/site
strict: true
use_directory_urls: false
exclude_docs: /_hooks/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # The theme's fonts would come from another host.
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default, primary: blue grey }
    - { media: "(prefers-color-scheme: dark)", scheme: slate, primary: blue grey }
  features: [content.code.copy, navigation.footer, navigation.prune, search.highlight]
extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - tables
  - toc: { permalink: true }

hooks:
  - docs/_hooks/reference.py
  - docs/_hooks/repository.py
  - docs/_hooks/navigation.py

plugins:
  - search:
      separator: '[\s\-.,:()]+' # So that `enqueue` finds `Outbox.enqueue`.
  - mkdocstrings:
      handlers:
        python:
          paths: [spec, impl, models, reports, cli]
          options:
            docstring_style: null
            extensions: [docs/_hooks/docstrings.py]
            filters: ["!^_"]
            group_by_category: false
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            show_if_no_docstring: true
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
