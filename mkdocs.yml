site_name: boxlab
site_description: Probabilistic scientific discovery
site_dir: build/site
use_directory_urls: false # so that the pages also open from a disk
hooks: [scripts/site_hooks.py]

theme:
  name: material
  font: false # the site loads nothing from elsewhere
  features: [content.code.copy, navigation.footer]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default, primary: teal}
    - {media: "(prefers-color-scheme: dark)", scheme: slate, primary: teal}
extra_css: [docs/site.css]

markdown_extensions:
  - tables
  - toc: {permalink: true, toc_depth: 3}
  - pymdownx.highlight
  - pymdownx.superfences

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
not_in_nav: LICENSE

nav:
  - Home: README.md
  - docs/install.md
  - docs/tutorial.md
  - Your data:
      - docs/tables.md
      - docs/files.md
      - docs/grammar.md
      - docs/dynamics.md
  - Your model:
      - docs/design.md
      - docs/criticism.md
      - docs/plans.md
      - docs/populations.md
      - docs/outcomes.md
      - docs/simulators.md
  - Comparing agents:
      - docs/runs.md
      - docs/worlds.md
      - docs/reports.md
      - docs/sweeps.md
      - docs/agents.md
      - docs/language-models.md
      - docs/baselines.md
      - docs/policies.md
      - docs/extending.md
      - docs/adapters.md
  - Suites:
      - docs/laws.md
      - docs/drawn-worlds.md
      - docs/challenges.md
      - docs/studies.md
      - docs/migrating.md
  - Methods:
      - docs/inference.md
      - docs/search.md
      - docs/apprentice.md
      - docs/dynamics-method.md
      - docs/law-finder.md
      - docs/equivalence.md
      - docs/sandbox.md
  - docs/benchmarks.md
  - Notebooks:
      - notebooks/1-design.ipynb
      - notebooks/2-criticism.ipynb
      - notebooks/3-apprentice.ipynb
      - notebooks/4-your-own-world.ipynb
      - notebooks/5-population-study.ipynb
      - notebooks/6-time-courses.ipynb
  - Reference:
      - docs/reference/commands.md
      - docs/reference/python.md
      - docs/reference/config.md
      - docs/formats.md
      - docs/api.md
      - CHANGELOG.md
      - docs/architecture.md
