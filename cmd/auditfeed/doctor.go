package main

import (
	"github.com/spf13/cobra"

	"github.com/auditfeed/auditfeed/cmd/internal/app"
)

func doctorCommand(*app.App) *cobra.Command { return &cobra.Command{Use: "doctor", Hidden: true} }
