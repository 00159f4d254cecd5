package main

import (
	"github.com/spf13/cobra"

	"github.com/auditfeed/auditfeed/cmd/internal/app"
)

func historyCommand(*app.App) *cobra.Command { return &cobra.Command{Use: "history", Hidden: true} }
