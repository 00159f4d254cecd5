package app

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/auditfeed/auditfeed/checkpoint"
	"github.com/auditfeed/auditfeed/cmd/internal/deliver"
	"github.com/auditfeed/auditfeed/cmd/internal/progress"
	"github.com/auditfeed/auditfeed/consumer/verify"
	"github.com/auditfeed/auditfeed/internal/durable"
	"github.com/auditfeed/auditfeed/internal/feed"
	"github.com/auditfeed/auditfeed/internal/inert"
	"github.com/auditfeed/auditfeed/internal/refusal"
	"github.com/auditfeed/auditfeed/internal/sourcemark"
	"github.com/auditfeed/auditfeed/source"
)

// Verifying is what one verify checks, and where its results go.
type Verifying struct {
	// Receipts are files to check against.
	Receipts      []string
	NoCheckpoint  bool
	AgainstSource bool
	Scope         verify.Scope

	JSON               bool
	ReceiptOut, Report string
}

// VerifyScope reads the values of --ds-id, --from and --until.
func VerifyScope(dsID, from, until string, now time.Time) (s verify.Scope, err error) {
	s.DSID = source.DSID(dsID)
	if from != "" {
		s.From, err = deliver.ParseTime("from", from, now)
	}
	if err == nil && until != "" {
		if s.Until, err = deliver.ParseTime("until", until, now); err == nil && !s.From.Before(s.Until) {
			err = refusal.Setting(errors.New("the period is empty"), "give a --from that is before --until")
		}
	}
	return s, err
}

// Verify checks the feed, and prints and writes the results.
func (a *App) Verify(ctx context.Context, v Verifying) (*verify.Result, error) {
	cfg, err := a.Consumer(true)
	if err != nil {
		return nil, err
	}
	opts := verify.Options{Scope: v.Scope}
	for _, path := range v.Receipts {
		r, err := readReceipt(path)
		if err != nil {
			return nil, refusal.Setting(fmt.Errorf("read the receipt %s: %w", path, err), "give --receipt a file that --receipt-out or --report wrote")
		}
		opts.Receipts = append(opts.Receipts, r)
	}
	var known sourcemark.Sources
	// An archive by itself is always behind the checkpoint.
	if !v.NoCheckpoint && len(cfg.Brokers) > 0 {
		f, err := a.Feed(true)
		if err != nil {
			return nil, err
		}
		defer f.Close()
		opts.Checkpoints = lateStore(sync.OnceValues(func() (checkpoint.Store, error) { return a.Store(ctx, f, false) }))
		if v.AgainstSource {
			known, _ = knownSources(ctx, opts.Checkpoints, f.Stream(feed.Edits)) // Check reports a store that cannot be read
		}
	}
	if v.AgainstSource {
		sources, err := a.OpenSources(nil)
		if err != nil {
			return nil, err
		}
		defer sources.Close()
		if opts.Sources = sources.wals(known); len(opts.Sources) == 0 {
			return nil, refusal.Setting(errors.New("wal is turned off for every source"), "turn it on, or verify without the source")
		}
		if opts.MaskKey, err = a.MaskKey(); err != nil {
			return nil, err
		}
	}
	meter := progress.Start("verify", a.Stderr, a.Log)
	opts.Progress = meter
	result, err := verify.Check(ctx, cfg, opts)
	if meter.Stop(); err != nil {
		return nil, err
	}
	if v.Scope.DSID != "" && len(result.Tables) == 0 && result.OK {
		return nil, refusal.Setting(fmt.Errorf("found no input table %.80q", v.Scope.DSID), `give --ds-id one that "auditfeed history" lists`)
	}
	return result, a.handOver(result, v)
}

// lateStore opens at its first Load, so that a store which cannot be read is only
// a checkpoint which cannot.
type lateStore func() (checkpoint.Store, error)

func (open lateStore) Load(ctx context.Context, name string) ([]byte, error) {
	store, err := open()
	if err != nil {
		return nil, err
	}
	return store.Load(ctx, name)
}

func readReceipt(path string) (*verify.Receipt, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, verify.MaxReceipt+1))
	if err != nil {
		return nil, err
	}
	return verify.ParseReceipt(text)
}

// wals returns the tables that the producer would follow in each source.
func (all Sources) wals(known sourcemark.Sources) (wals []verify.Source) {
	for _, s := range all {
		follows := func(t source.Table) bool { return source.IsWALOf(t, s.WAL.Connection) }
		if s.WAL.Enabled.On() {
			wals = append(wals, verify.Source{Name: known.PublishedName(s.Name), WAL: s.Warehouse, Tables: source.Scope{Schemas: s.WAL.Schemas, Match: follows}, Partial: s.IsExport()})
		}
	}
	return wals
}

func (a *App) handOver(result *verify.Result, v Verifying) error {
	out := []byte(result.Text())
	if v.JSON {
		doc, err := json.Marshal(result)
		if err != nil {
			return err
		}
		out = append(inert.AppendJSON(nil, doc), '\n')
	}
	if _, err := a.Stdout.Write(out); err != nil {
		return err
	}
	if v.Report != "" {
		if err := durable.WriteFile(v.Report, []byte(result.Markdown())); err != nil {
			return refusal.Setting(fmt.Errorf("write the report: %w", err), "check --report")
		}
	}
	switch {
	case v.ReceiptOut == "":
	case !result.OK:
		// The file may hold the very receipt that exposed the violation.
		a.Log.Warn("no receipt was written, since the feed did not pass", "file", v.ReceiptOut)
	default:
		if err := durable.WriteFile(v.ReceiptOut, []byte(result.Receipt.String())); err != nil {
			return refusal.Setting(fmt.Errorf("write the receipt: %w", err), "check --receipt-out")
		}
	}
	return nil
}
