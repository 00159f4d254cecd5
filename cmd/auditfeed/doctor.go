package main

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/auditfeed/auditfeed/cmd/internal/app"
	"github.com/auditfeed/auditfeed/cmd/internal/config"
	"github.com/auditfeed/auditfeed/cmd/internal/doctor"
	"github.com/auditfeed/auditfeed/internal/refusal"
	"github.com/auditfeed/auditfeed/internal/strict"
)

func doctorCommand(a *app.App) *cobra.Command {
	var (
		asJSON, setup, shapes bool
		role                  string
	)
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check the sources, Kafka, the registry and the keys, and say how to mend each fault",
		Long: `doctor checks all that "run" needs, goes on after a failure, and prints the fix for each.
It publishes, creates and registers nothing, so it is safe beside a live publisher.
It exits 1 if a check failed; a warning does not count.`,
		Example: `  auditfeed doctor --config auditfeed.yaml
  auditfeed doctor --print-setup --feed finance
  auditfeed doctor --shapes --source file:wal.csv`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			switch {
			case role != "" && !slices.Contains(doctor.Roles(), role):
				return refusal.Setting(fmt.Errorf("unknown role %.40q", role), strict.Suggest(role, doctor.Roles()))
			case setup && role == "":
				return a.PrintSetup(doctor.Roles(), asJSON)
			case setup:
				return a.PrintSetup([]string{role}, asJSON)
			case shapes:
				return a.PrintShapes(cmd.Context(), asJSON)
			}
			failed, err := a.Doctor(cmd.Context(), cmp.Or(role, config.Publisher), asJSON)
			if err == nil && failed > 0 {
				err = errViolation
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the report as JSON")
	cmd.Flags().BoolVar(&setup, "print-setup", false, "only list the topics, ACLs and subjects to ask for, offline")
	cmd.Flags().BoolVar(&shapes, "shapes", false, "only describe the WAL's columns, operations and JSON paths, without any of its data")
	cmd.Flags().StringVar(&role, "role", "", "check or list what this `ROLE` needs: publisher (the default check), reader, forwarder or alerter")
	cmd.MarkFlagsMutuallyExclusive("print-setup", "shapes")
	return cmd
}
