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
        # This also keeps the libraries under pkg from importing the agent.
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
        # The ledger must record a change before making it. It does so in the store, which
        # keeps a second copy of the records and keeps them through a reset.
        store:
          files: ["**/internal/host/**", "!**/internal/host/store/**", "!**/internal/host/ledger/**"]
          deny:
            - pkg: github.com/tholepin/thole/internal/host/store
              desc: effects keep no state, apart from the ledger's records of what to undo
        # These are render and every package of Thole's that it imports.
        no-host:
          files:
            - "**/internal/render/**"
            - "**/internal/config/**"
            - "**/internal/hostspec/**"
            - "**/internal/paths/**"
            - "**/internal/pki/**"
            - "**/internal/release/**"
          deny:
            - pkg: github.com/tholepin/thole/internal/host/
              desc: decisions cause no effects; describe what the host must have with hostspec
        pure:
          files: ["**/internal/render/**", "**/internal/hostspec/**", "**/internal/pki/**", "!$test"]
          deny:
            - pkg: os
              desc: these packages do no I/O
            - pkg: text/template
              desc: users' text stays text only in typed objects
        # bringup generates, patches and encodes a local cluster's configs, as talosctl does,
        # and reads them back to know what to prepare and wait for. Tests do the same.
        machine-config:
          list-mode: lax
          files:
            - "!**/internal/config/**"
            - "!**/pkg/localcluster/internal/bringup/**"
            - "!**/internal/testutil/**"
            - "!**/test/**"
            - "!$test"
          allow:
            # This package has the names of the two roles.
            - github.com/siderolabs/talos/pkg/machinery/config/machine$
          deny:
            - pkg: github.com/siderolabs/talos/pkg/machinery/config
              desc: only the package config reads a machine config; use its Model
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
