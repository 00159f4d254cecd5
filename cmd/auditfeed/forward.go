package main

import (
	"github.com/spf13/cobra"

	"github.com/auditfeed/auditfeed/cmd/internal/app"
)

func forwardCommand(a *app.App) *cobra.Command {
	var (
		d app.Delivery
		f app.Forwarding
	)
	cmd := &cobra.Command{
		Use:   "forward --to SINK",
		Short: "Deliver the feed to a sink continuously",
		Long: `forward delivers each event at least once, as a member of a Kafka consumer group, so more
processes with the same command line share the load. It waits out an outage. An event
that the sink rejects goes to the dead-letter topic with the reason, and the rest go on.

` + filterHelp,
		Example: `  auditfeed forward --to 'splunk+https://hec.example.com:8088?token_env=HEC_TOKEN' --format ocsf
  auditfeed forward --kind alert --format slack --to "$SLACK_WEBHOOK_URL"
  auditfeed forward --format archive --to file:/srv/audit`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			f.Serve = cmd.Flags().Changed("http")
			err := a.Forward(cmd.Context(), d, f)
			if f.Once {
				return err
			}
			return untilStopped(cmd.Context(), err)
		},
	}
	cmd.Flags().StringVar(&d.To, "to", "", sinkUsage)
	cmd.Flags().StringVar(&d.Format, "format", "", formatUsage()+", archive (default: the one that suits the sink)")
	cmd.Flags().StringVar(&f.Group, "group", "", "the consumer group's `NAME` (default: one for this sink, format and filters)")
	cmd.Flags().StringVar(&f.Start, "start", "earliest", "`WHERE` a new group begins: earliest, latest, or a TIME of publishing")
	cmd.Flags().BoolVar(&f.Once, "once", false, "catch up, then exit")
	addFilterFlags(cmd, &d)
	_ = cmd.MarkFlagRequired("to") // it fails only for a flag that does not exist
	return cmd
}
