package main

import (
	"github.com/spf13/cobra"

	"github.com/auditfeed/auditfeed/cmd/internal/app"
)

func statusCommand(a *app.App) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the health of the sources, activity, lag, and recent notices and alerts",
		Long: `status prints what the status page shows. With --http it asks that running process.
Otherwise it reads the recent end of the topics, and the checkpoint.`,
		Example: `  auditfeed status --brokers localhost:9092
  auditfeed status --http 127.0.0.1:9464 --json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return a.Status(cmd.Context(), cmd.Flags().Changed("http"), asJSON)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the report as JSON")
	return cmd
}
