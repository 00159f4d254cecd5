package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/auditfeed/auditfeed/cmd/internal/app"
)

func verifyCommand(a *app.App) *cobra.Command {
	var v app.Verifying
	var dsID, from, until string
	cmd := &cobra.Command{
		Use:   "verify",
		Short: "Check the feed's seals; with --source, against the warehouse too",
		Long: `verify checks every seal, signature, chain and seq, and names the offsets of any record
that was changed, removed, inserted, reordered or repeated. It exits 1 if there is one.

Without --public-key it detects accidents, not forgery. It prints a receipt: keep that,
and give it to a later verify to expose a cut tail or a rewritten topic.`,
		Example: `  auditfeed verify --brokers localhost:9092 --public-key feed.key.pub --receipt-out june.receipt
  auditfeed verify --config auditfeed.yaml --against-source --from 2026-04-01 --until 2026-07-01 --report q2.md`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			// A source that is merely in the file is not woken, as that costs money.
			v.AgainstSource = v.AgainstSource || cmd.Flags().Changed("source")
			if v.Scope, err = app.VerifyScope(dsID, from, until, time.Now()); err != nil {
				return err
			}
			if !v.AgainstSource {
				defaultGC(400) // little stays on the heap, and the whole feed passes through it
			}
			result, err := a.Verify(cmd.Context(), v)
			if result != nil && !result.OK {
				return errors.Join(fmt.Errorf("%w: the first violation is %s", errViolation, result.Violations[0]), err)
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.StringArrayVar(&v.Receipts, "receipt", nil, "check against the receipt in this `FILE`; may be repeated")
	flags.StringVar(&v.ReceiptOut, "receipt-out", "", "if the feed passes, write its receipt to this `FILE`")
	flags.BoolVar(&v.NoCheckpoint, "no-checkpoint", false, "do not check against the checkpoint, as for a mirror that lags")
	flags.BoolVar(&v.AgainstSource, "against-source", false, "compare with the WAL of the sources in the --config file")
	flags.StringVar(&v.Report, "report", "", "write an auditor's report, in Markdown, to this `FILE`")
	flags.StringVar(&dsID, "ds-id", "", "compare and report only the input table with this `ID`")
	flags.StringVar(&from, "from", "", "compare and report only edits made at or after this `TIME`")
	flags.StringVar(&until, "until", "", "compare and report only edits made before this `TIME`")
	flags.BoolVar(&v.JSON, "json", false, "print the result as JSON")
	return cmd
}
