version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - depguard
    - errorlint
    - gocognit
    - misspell
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
  settings:
    gocognit:
      min-complexity: 30
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-keys-type
        - name: error-return
        - name: exported
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
    # The import rules of docs/architecture.md.
    depguard:
      rules:
        cli:
          files: ["!**/cmd/**", "!**/internal/cli/**"]
          deny:
            - pkg: github.com/tholepin/thole/internal/cli$
              desc: only main runs commands
        agent:
          files: ["!**/internal/cli/**", "!**/internal/agent/**", "!**/test/**"]
          deny:
            - pkg: github.com/tholepin/thole/internal/agent
              desc: only the command line starts the agent; clients know its API and its resources
        controllers:
          files: ["**/internal/cli/**", "**/internal/agent/*/**"]
          deny:
            - pkg: github.com/tholepin/thole/internal/agent/controllers/
              desc: controllers share data through resources, and only the package agent wires them
            - pkg: github.com/tholepin/thole/internal/agent/api
              desc: only the package agent starts the API
        host:
          files: ["**/internal/host/**", "!$test"]
          deny:
            - pkg: github.com/tholepin/thole/internal/config
              desc: effects know no config
            - pkg: github.com/tholepin/thole/internal/render
              desc: effects know no config
            - pkg: github.com/tholepin/thole/internal/resources
              desc: effects know no state
        render:
          files: ["**/internal/render/**", "!$test"]
          deny:
            - pkg: os
              desc: rendering is pure
            - pkg: text/template
              desc: users' text stays text only in typed objects
  exclusions:
    # Printing, and closing what was only read. Files are written through host/files.
    presets: [std-error-handling]
    rules:
      - path: _test\.go
        linters: [gocognit]

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
