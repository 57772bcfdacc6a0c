site_name: dmp_jax
theme: readthedocs
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
nav:
  - Start: index.md
  - Guides:
      - guides/clinic.md
      - guides/service.md
      - guides/images.md
      - guides/routing.md
      - guides/retraining.md
  - Using it:
      - tables.md
      - price-list.md
      - command.md
      - aims.md
      - evaluation.md
      - histories.md
      - flowchart.md
      - rounds.md
      - live.md
      - service.md
      - export.md
      - scaling.md
      - performance.md
      - limits.md
  - Methods:
      - methods.md
      - lookahead.md
      - dmp.md
      - own-method.md
      - functional.md
  - Research:
      - datasets.md
      - papers.md
      - results.md
  - reference.md
  - architecture.md
