package main

import (
	"github.com/spf13/cobra"

	"github.com/auditfeed/auditfeed/cmd/internal/app"
)

func runCommand(a *app.App) *cobra.Command {
	var p app.Publishing
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Publish the sources' changes",
		Example: `  auditfeed run --source postgres://reader@db/sigma --brokers localhost:9092
  auditfeed run --source file:wal.csv --stdout`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if a.Config.HTTP.Addr != "" {
				served, err := a.Serve(cmd.Context())
				if err != nil {
					return err
				}
				defer served.Close()
				p.Watcher = served.Watcher
				a.Log.Info("serving status, metrics and probes", "url", served.URL)
			}
			defaultGC(70) // the heap is mostly buffers, which cost the collector nothing
			err := a.Publish(cmd.Context(), p)
			if p.Once {
				return err
			}
			return untilStopped(cmd.Context(), err)
		},
	}
	cmd.Flags().BoolVar(&p.Once, "once", false, "catch up, then exit")
	cmd.Flags().BoolVar(&p.Stdout, "stdout", false, "print JSON Lines from the beginning, with no broker and no checkpoint")
	cmd.Flags().BoolVar(&p.NoElection, "no-election", false, "take the feed at once from any other publisher, and never stand by")
	cmd.Flags().StringSliceVar(&p.Moved, "moved", nil, "accept that the source of this `NAME` is now another warehouse")
	return cmd
}
