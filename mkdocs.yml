# `mkdocs serve` shows the manual. `mkdocs build` writes it to build/manual, and fails on a broken link or anchor.
site_name: kafkabus
site_dir: build/manual
use_directory_urls: false
strict: true

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  # The default fonts would come from another host.
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs]

extra_css: [manual.css]

markdown_extensions:
  - sane_lists
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # The same anchors as GitHub's, so that links also work in the repository.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

nav:
  - Home: index.md
  - Tutorial:
      - tutorial.md
  - How-to:
      - Set up:
          - install.md
          - deployment.md
          - security.md
          - managed-kafka.md
          - configuration-files.md
          - upgrading.md
      - Common tasks:
          - how-to/search-index.md
          - how-to/warehouse.md
          - how-to/audit-trail.md
          - how-to/replica.md
          - how-to/move-from-debezium.md
          - how-to/consume.md
      - Send:
          - buses.md
          - documents.md
          - change-log.md
          - schemas.md
          - tables.md
          - events.md
          - export-requests.md
      - Receive:
          - subscriptions.md
          - replicas.md
      - Write code:
          - handlers.md
          - testing.md
      - Operate:
          - operations.md
          - verify.md
          - opentelemetry.md
          - troubleshooting.md
  - Explanation:
      - concepts.md
      - statuses.md
      - guarantees.md
      - database.md
      - debezium.md
      - architecture.md
  - Reference:
      - reference.md
      - performance.md
