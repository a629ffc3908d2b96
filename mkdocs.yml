site_name: femprior
site_description: The error that no estimator can beat, and the prior that proves it
theme: readthedocs
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Stating a problem:
      - problems.md
      - meshes.md
  - Reference:
      - sweeps.md
      - results.md
      - cli.md
  - Evidence:
      - performance.md
