version: "2"
run:
  build-tags: [long]
linters:
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - exhaustive
    - gocritic
    - intrange
    - misspell
    - modernize
    - nilerr
    - nolintlint
    - revive
    - sloglint
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    depguard:
      rules:
        # The engine, the recovery loop and all that they import must work with any source.
        no-broker:
          files:
            - "**/internal/clock/**"
            - "**/internal/config/**"
            - "**/internal/engine/**"
            - "**/internal/handler/**"
            - "**/internal/limits/**"
            - "**/internal/message/**"
            - "**/internal/observe/**"
            - "**/internal/recovery/**"
            - "!$test"
          deny:
            - pkg: github.com/rabbitmq/amqp091-go
              desc: AMQP belongs behind engine.Source
            - pkg: amqp-supervisor/internal/pool
              desc: connections belong behind engine.Source
            - pkg: amqp-supervisor/internal/rabbit
              desc: RabbitMQ's rules belong behind engine.Source
            - pkg: amqp-supervisor/internal/ops
              desc: it works on RabbitMQ's queues
    exhaustive:
      default-signifies-exhaustive: true
    misspell:
      ignore-rules: [cancelled]
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [amqp-supervisor]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
