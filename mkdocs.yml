site_name: femprior
site_description: The error that no estimator can beat, and the prior that proves it
theme: readthedocs
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_section_style: list
            heading_level: 3
            members_order: source
            filters: ["!^_"]
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Home: index.md
  - Start:
      - tutorial.md
      - choosing.md
      - guarantees.md
  - Stating a problem:
      - problems.md
      - meshes.md
      - models.md
  - Methods:
      - minimax.md
      - estimators.md
      - sweeps.md
      - bayes-risk.md
      - tighten.md
      - curves.md
  - Reference:
      - results.md
      - cli.md
      - api.md
      - format.md
      - theory.md
      - notation.md
  - Evidence:
      - validation.md
      - performance.md
  - Development:
      - architecture.md
