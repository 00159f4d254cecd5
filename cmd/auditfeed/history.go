package main

import (
	"github.com/spf13/cobra"

	"github.com/auditfeed/auditfeed/cmd/internal/app"
)

func historyCommand(a *app.App) *cobra.Command {
	var q app.Inquiry
	cmd := &cobra.Command{
		Use:   "history [ID-OR-TITLE]",
		Short: "Show who changed what in an input table",
		Long: `Show who changed which cell of an input table, when, and from what to what, from the
feed alone. Name the table by its ds_id or by any title that it has had. With no name,
list the input tables.

A value that the feed does not settle is shown as ?. A TIME is RFC 3339, a date (its
start, in UTC), or how long ago, such as 90m or 7d.`,
		Example: `  auditfeed history
  auditfeed history 'Sales forecast' --where Region=EMEA --column Forecast
  auditfeed history 'Sales forecast' --at 2026-04-01 --format csv`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 1 {
				q.Table = &args[0]
			}
			return a.History(cmd.Context(), q)
		},
	}
	f := cmd.Flags()
	f.StringSliceVar(&q.Filter.Actors, "actor", nil, "only edits by this `USER`, where * and ? are wildcards; may be repeated")
	f.StringVar(&q.From, "from", "", "only edits at or after this `TIME`")
	f.StringVar(&q.Until, "until", "", "only edits before this `TIME`")
	f.StringArrayVar(&q.Filter.Columns, "column", nil, "only this `COLUMN`, by code or display name; may be repeated")
	f.StringArrayVar(&q.Filter.Rows, "row", nil, "only this `ROW`, as the history shows it; may be repeated")
	f.StringArrayVar(&q.Filter.Where, "where", nil, "only rows that have or had `COLUMN=VALUE`; may be repeated")
	f.StringVar(&q.At, "at", "", "print the table as it was at this `TIME`, or after the edit '#N'")
	f.StringVar(&q.AtEdit, "at-edit", "", "print the table as it was after the edit with this `NUMBER`")
	f.StringVar(&q.Format, "format", "", "the output's `FORMAT`: text, json or csv (default text)")
	f.BoolVar(&q.JSON, "json", false, "print JSON, one object a line")
	f.BoolVar(&q.Wide, "wide", false, "in text, do not clip long values and row ids")
	cmd.MarkFlagsMutuallyExclusive("at", "at-edit")
	return cmd
}
