site_name: gpil
site_dir: build/site
use_directory_urls: false # so that the site opens from a folder, with no server
strict: true
hooks: [docs/site.py]
not_in_nav: /datasets/
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_section_style: list
            members_order: source
            merge_init_into_class: true
            filters: ["!^_", "^__call__$"]
            separate_signature: true
            show_signature_annotations: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_labels: false
            line_length: 76
