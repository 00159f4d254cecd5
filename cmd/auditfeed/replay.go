package main

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/auditfeed/auditfeed/cmd/internal/app"
	"github.com/auditfeed/auditfeed/consumer/format"
)

func replayCommand(a *app.App) *cobra.Command {
	var (
		d       app.Delivery
		offsets []string
		resume  string
	)
	cmd := &cobra.Command{
		Use:   "replay",
		Short: "Deliver history up to the present end, then exit",
		Long: `replay delivers the feed's history, as JSON Lines on stdout unless told otherwise. It
moves no consumer's position. If the sink rejects an event, replay logs its offset,
delivers the rest, and exits with 3.

` + filterHelp,
		Example: `  auditfeed replay --from 2026-03-01 --until 2026-04-01 --table 'Q3*' --format csv
  auditfeed replay --to postgres://loader@db/audit --resume audit.resume
  auditfeed replay --offsets edits/3:100-199`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			defaultGC(200) // little stays on the heap, and the whole feed passes through it
			return a.Replay(cmd.Context(), d, offsets, resume)
		},
	}
	cmd.Flags().StringVar(&d.To, "to", "-", sinkUsage+", or - for stdout")
	cmd.Flags().StringVar(&d.Format, "format", "", formatUsage()+" (default: the one that suits the sink)")
	cmd.Flags().StringArrayVar(&offsets, "offsets", nil, "only this `RANGE`, as [STREAM/]PARTITION:FIRST[-[LAST]]; the stream is edits unless named")
	cmd.Flags().StringVar(&resume, "resume", "", "keep the replay's place in this `FILE`, and go on from it")
	addFilterFlags(cmd, &d)
	return cmd
}

const sinkUsage = "the `SINK`: file:, sqlite:, postgres://, kafka://, splunk+https://, elastic+https://, syslog+tcp://, syslog+tls:// or https://"

func formatUsage() string { return "the `FORMAT`: " + strings.Join(format.Names(), ", ") }

const filterHelp = `A filter may be repeated, or hold several values with commas between. An event must
meet one value of each. In --table, --actor and --op, * and ? are wildcards and case is
ignored. A TIME is RFC 3339, a date (in UTC), or how long ago, such as 90m, 24h or 7d.`

// addFilterFlags adds the filters that tail, replay and forward share.
func addFilterFlags(cmd *cobra.Command, d *app.Delivery) {
	f := cmd.Flags()
	f.StringVar(&d.From, "from", "", "only what happened at the source at or after this `TIME`")
	f.StringVar(&d.Until, "until", "", "only what happened at the source before this `TIME`")
	f.StringArrayVar(&d.Kinds, "kind", nil, "only this `KIND`: edit, ddl, job, notice, alert or heartbeat")
	f.StringArrayVar(&d.DSIDs, "ds-id", nil, "only the input table with this `ID`")
	f.StringArrayVar(&d.Tables, "table", nil, "only the table with this title or `NAME`")
	f.StringArrayVar(&d.Actors, "actor", nil, "only what this `USER` did")
	f.StringArrayVar(&d.Ops, "op", nil, "only this `OPERATION`, job outcome, notice type or alert rule")
	f.BoolVar(&d.Heartbeats, "heartbeats", false, "heartbeats too")
}
