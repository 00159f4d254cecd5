package main

import (
	"github.com/spf13/cobra"

	"github.com/auditfeed/auditfeed/cmd/internal/app"
)

func tailCommand(a *app.App) *cobra.Command {
	var (
		d      app.Delivery
		start  string
		last   int
		asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "tail",
		Short: "Follow the feed on the terminal",
		Long: `tail shows the last few events, and then each new one until it is stopped. It joins no
group, and moves no consumer's position. NO_COLOR turns its colours off.

` + filterHelp,
		Example: `  auditfeed tail
  auditfeed tail --start earliest --actor 'dana@*' --op deleteRow
  auditfeed tail --kind alert --json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if asJSON {
				d.Format = "json"
			}
			return untilStopped(cmd.Context(), a.Tail(cmd.Context(), d, start, last))
		},
	}
	cmd.Flags().StringVar(&d.Format, "format", "text", formatUsage())
	cmd.Flags().BoolVar(&asJSON, "json", false, "the same as --format json")
	cmd.Flags().IntVarP(&last, "last", "n", 10, "without --start or --from, first show the last `N` events")
	cmd.Flags().StringVar(&start, "start", "", "`WHERE` to begin: earliest, latest, or a TIME of publishing")
	addFilterFlags(cmd, &d)
	return cmd
}
