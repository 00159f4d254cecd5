version: "2"
run:
  build-tags: [minicore_disabled]
linters:
  default: standard
  enable: [bodyclose, copyloopvar, errorlint, misspell, nilnesserr, nolintlint, revive, rowserrcheck, unconvert, usetesting, wastedassign]
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/auditfeed/auditfeed]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
