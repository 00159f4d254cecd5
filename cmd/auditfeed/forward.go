package main

import (
	"github.com/spf13/cobra"

	"github.com/auditfeed/auditfeed/cmd/internal/app"
)

func forwardCommand(*app.App) *cobra.Command { return &cobra.Command{Use: "forward", Hidden: true} }
