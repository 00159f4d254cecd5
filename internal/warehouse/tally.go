package warehouse

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/auditfeed/auditfeed/source"
)

const unionAll = " UNION ALL "

// Tally implements Warehouse.
func (r *Reader) Tally(ctx context.Context, tables []source.Table) ([]source.Tally, error) {
	tables = distinct(tables, func(t source.Table) source.Table { return t })
	batches := slices.Collect(slices.Chunk(tables, r.dialect.MaxTables))
	tallies := make([][]source.Tally, len(batches))
	err := r.withWALs(ctx, tables, func(wals map[source.Table]*wal) error {
		g, ctx := errgroup.WithContext(ctx)
		g.SetLimit(r.dialect.AtOnce)
		for i := range batches {
			g.Go(func() (err error) {
				err = context.Cause(ctx)
				if err == nil {
					tallies[i], err = r.tally(ctx, wals, batches[i])
				}
				return err
			})
		}
		return g.Wait()
	})
	if err != nil {
		return nil, err
	}
	return slices.Concat(tallies...), nil
}

func (r *Reader) tally(ctx context.Context, wals map[source.Table]*wal, tables []source.Table) ([]source.Tally, error) {
	branches := make([]string, len(tables))
	for i, t := range tables {
		w := wals[t]
		branches[i] = fmt.Sprintf("SELECT %s AS id, %s AS is_binary, %d AS t, COUNT(*) AS total, COUNT(n) AS usable, MIN(n) AS lo, MAX(n) AS hi, SUM(n %% %d) AS added"+
			" FROM (SELECT %s AS k, %s AS n FROM %s) x GROUP BY k",
			w.key.Text, w.key.IsBinary, i, source.SumModulus, w.key.Expr, w.number, w.from)
	}
	sql := strings.Join(branches, unionAll)
	if half := len(tables) / 2; len(sql)+selectOverhead > r.dialect.MaxBytes && half > 0 {
		first, err := r.tally(ctx, wals, tables[:half])
		if err != nil {
			return nil, err
		}
		rest, err := r.tally(ctx, wals, tables[half:])
		return append(first, rest...), err
	}

	var tallies []source.Tally
	strays := make([]int64, len(tables))
	err := r.Select(ctx, sql, "", func(_ []source.Field, cells [][]byte) error {
		var t source.Tally
		var table, total int64
		if err := integers(cells[2:], &table, &total, &t.Count); err != nil {
			return err
		}
		if len(cells[0]) == 0 || t.Count == 0 {
			strays[table] += total
			return nil
		}
		strays[table] += total - t.Count
		t.Table = tables[table]
		t.DSID, t.Stored = identify(cells[0], cells[1])
		err := integers(cells[5:], &t.Min, &t.Max, &t.Sum)
		tallies = append(tallies, t)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("count the rows of %s: %w", nameTables(tables), err)
	}
	for i, n := range strays {
		if n > 0 {
			tallies = append(tallies, source.Tally{Part: source.Part{Table: tables[i]}, Count: n})
		}
	}
	return tallies, nil
}

// Strays implements Warehouse.
func (r *Reader) Strays(ctx context.Context, table source.Table, limit int) ([]source.Stray, error) {
	var strays []source.Stray
	err := r.withWALs(ctx, []source.Table{table}, func(wals map[source.Table]*wal) error {
		const order = "id, is_binary, num, ts, e, m"
		w := wals[table]
		sql := fmt.Sprintf("SELECT %[1]s AS id, %[2]s AS is_binary, num, ts, e, m"+
			" FROM (SELECT %[3]s AS k, %[4]s AS n, %[5]s AS num, %[6]s AS ts, %[7]s AS e, %[8]s AS m FROM %[9]s) x"+
			" WHERE n IS NULL OR k IS NULL OR %[1]s = '' ORDER BY %[10]s LIMIT %[11]d",
			w.key.Text, w.key.IsBinary, w.key.Expr, w.number, w.numberText, w.at, w.edit, w.metadata, w.from, order, max(limit, 0))
		return r.Select(ctx, sql, order, func(_ []source.Field, cells [][]byte) error {
			s := source.Stray{DSID: Value(cells[0]), EditNum: Value(cells[2]), Timestamp: Value(cells[3]), Edit: Value(cells[4]), Metadata: Value(cells[5])}
			s.DSID.Text, _ = identify(cells[0], cells[1])
			if at := ParseTime(cells[3]); !at.IsZero() {
				s.Timestamp.Text = at.Format(time.RFC3339Nano)
			}
			strays = append(strays, s)
			return nil
		})
	})
	if err != nil {
		return nil, err
	}
	return strays, nil
}
