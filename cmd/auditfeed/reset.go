package main

import (
	"github.com/spf13/cobra"

	"github.com/auditfeed/auditfeed/cmd/internal/app"
)

func resetCommand(a *app.App) *cobra.Command {
	var yes bool
	cmd := &cobra.Command{
		Use:   "reset",
		Short: "Go on after a refused recovery",
		Long: `reset is the way out when a topic was made anew, was trimmed past the checkpoint, or has
a broken chain of seals. It says what it will do, and does it only with --yes. It keeps
all that can still be known, deletes no record, and publishes a reset notice.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.Reset(cmd.Context(), yes) },
	}
	cmd.Flags().BoolVar(&yes, "yes", false, "do it")
	return cmd
}
