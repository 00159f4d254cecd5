package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/auditfeed/auditfeed/cmd/internal/app"
	"github.com/auditfeed/auditfeed/consumer/alert"
	"github.com/auditfeed/auditfeed/internal/refusal"
)

func alertCommand(a *app.App) *cobra.Command {
	var o app.Alerting
	var printRules bool
	cmd := &cobra.Command{
		Use:   "alert",
		Short: "Evaluate rules, and publish the matches as alerts",
		Long: `Evaluate rules over the feed, and publish each alert once to <feed>.alerts.
"tail --kind alert" shows them, and "forward --kind alert" delivers them.

The built-in rules are on without a file. A file adds rules, and changes or turns
off built-in ones by name. --print-rules shows them, in the form that a file takes.`,
		Example: `  auditfeed alert --brokers localhost:9092
  auditfeed alert --brokers localhost:9092 --rules rules.yaml --dry-run --backfill`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			o.Serve = cmd.Flags().Changed("http")
			switch {
			case printRules:
				_, err := fmt.Fprint(a.Stdout, alert.Builtin())
				return err
			case o.Backfill && !o.DryRun:
				return refusal.Setting(errors.New("--backfill is only for --dry-run"), `to page for backfilled events, give a rule "backfill: true"`)
			case o.Once || o.DryRun:
				return a.Alert(cmd.Context(), o)
			}
			return untilStopped(cmd.Context(), a.Alert(cmd.Context(), o))
		},
	}
	cmd.Flags().StringVar(&o.Rules, "rules", "", "a YAML `FILE` of rules, beside the built-in ones")
	cmd.Flags().BoolVar(&o.Once, "once", false, "catch up, then exit")
	cmd.Flags().BoolVar(&o.DryRun, "dry-run", false, "print what the rules would have raised over all history, and publish nothing")
	cmd.Flags().BoolVar(&o.Backfill, "backfill", false, "with --dry-run, show backfilled events to every rule")
	cmd.Flags().BoolVar(&o.JSON, "json", false, "with --dry-run, print JSON Lines")
	cmd.Flags().BoolVar(&printRules, "print-rules", false, "print the built-in rules, then exit")
	return cmd
}
