package sources

import (
	"context"
	"fmt"
	"os"

	"github.com/auditfeed/auditfeed/cmd/internal/config"
	"github.com/auditfeed/auditfeed/internal/refusal"
	"github.com/auditfeed/auditfeed/internal/retry"
	"github.com/auditfeed/auditfeed/producer"
	"github.com/auditfeed/auditfeed/producer/mask"
)

// MaskKey returns nil if none is set.
func MaskKey(c *config.Config) ([]byte, error) {
	if c.Mask == nil || c.Mask.KeyFile == "" {
		return nil, nil
	}
	key, err := os.ReadFile(c.Mask.KeyFile)
	if err != nil {
		return nil, refusal.Setting(fmt.Errorf("read the masking key: %w", err), "check mask.key_file")
	}
	return key, nil
}

// Masker returns nil if nothing is masked. It refuses a rule that matches no column
// of any source, and so waits for them all: nothing may be published before.
func (all List) Masker(ctx context.Context, c *config.Config, wait retry.Policy) (producer.Masker, error) {
	if c.Mask == nil {
		return nil, nil
	}
	key, err := MaskKey(c)
	if err != nil {
		return nil, err
	}
	rules := mask.Rules{
		Key: key, Values: mask.Action(c.Mask.Values), Actors: mask.Action(c.Mask.Actors),
		ColumnNames: c.ColumnNames, TableColumnNames: c.TableColumnNames,
	}
	for _, r := range c.Mask.Rules {
		rules.Rules = append(rules.Rules, mask.Rule{Table: r.Table, Column: r.Column, Action: mask.Action(r.Action)})
	}
	m, err := mask.New(rules)
	if err != nil {
		return nil, err
	}
	known := mask.Known{}
	for _, s := range all {
		err := wait.Do(ctx, "check the masking rules against source "+s.Name, func() error {
			return m.Gather(ctx, known, s.Warehouse, s.WAL.Schemas, s.WAL.DataSchemas)
		})
		if err != nil {
			return nil, err
		}
	}
	return m, m.Check(known)
}
