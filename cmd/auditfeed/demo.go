package main

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/spf13/cobra"

	"github.com/auditfeed/auditfeed/cmd/internal/app"
	"github.com/auditfeed/auditfeed/cmd/internal/config"
	"github.com/auditfeed/auditfeed/cmd/internal/progress"
)

func demoCommand(a *app.App) *cobra.Command {
	var (
		duration time.Duration
		editors  string
	)
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Run the real producer and consumer on an embedded warehouse, broker and registry",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx := cmd.Context()
			if duration == 0 && editors == "" && !progress.IsTerminal(a.Stdout) {
				duration = 10 * time.Second
			}
			if duration != 0 {
				var cancel context.CancelFunc
				ctx, cancel = context.WithTimeout(ctx, duration)
				defer cancel()
			}
			if editors != "" {
				return untilStopped(ctx, a.Simulate(ctx, editors))
			}
			if !cmd.Flags().Changed("log-level") {
				a.Log = newLogger(config.Log{Level: slog.LevelWarn.String(), Format: a.Config.Log.Format}, a.Stderr)
			}
			d, err := a.StartDemo(context.WithoutCancel(ctx))
			if err != nil {
				return err
			}
			defer d.Close()
			d.Config.HTTP.Addr = cmp.Or(d.Config.HTTP.Addr, "127.0.0.1:0")
			served, err := d.Serve(context.WithoutCancel(ctx))
			if err != nil {
				return err
			}
			defer served.Close()
			fmt.Fprintln(a.Stderr, "The status page is at", served.URL)
			exact, err := d.Run(ctx, served.Watcher)
			if err == nil && !exact {
				err = fmt.Errorf("%w: the feed differs from what the editors wrote", errViolation)
			}
			return err
		},
	}
	cmd.Flags().DurationVar(&duration, "for", 0, "how long to run (default: until Ctrl-C on a terminal, and 10s elsewhere)")
	cmd.Flags().StringVar(&editors, "editors", "", "only simulate the editors, writing to the PostgreSQL database at this `URL`")
	return cmd
}
