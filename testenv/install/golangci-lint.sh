conda golangci-lint=2.12.2
