package app

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/auditfeed/auditfeed/cmd/internal/config"
	"github.com/auditfeed/auditfeed/internal/export"
	"github.com/auditfeed/auditfeed/internal/refusal"
	"github.com/auditfeed/auditfeed/internal/warehouse"
	"github.com/auditfeed/auditfeed/internal/warehouse/databricks"
	"github.com/auditfeed/auditfeed/internal/warehouse/postgres"
	"github.com/auditfeed/auditfeed/internal/warehouse/snowflake"
	"github.com/auditfeed/auditfeed/internal/warehouse/sqlite"
)

// Source is a configured source, and its warehouse.
type Source struct {
	config.Source
	Warehouse warehouse.Warehouse
}

// IsExport reports whether the source is a saved file.
func (s Source) IsExport() bool { return Scheme(s.URL) == "file" }

// Sources are all that are configured.
type Sources []Source

// Close closes the warehouses. They were only read, so nothing is lost if one fails.
func (all Sources) Close() {
	for _, s := range all {
		_ = s.Warehouse.Close()
	}
}

// OpenSources checks every source's URL, and connects to nothing. onStatement, if
// not nil, is given a source's name before each of its statements.
func (a *App) OpenSources(onStatement func(source string)) (all Sources, err error) {
	if len(a.Config.Sources) == 0 {
		return nil, refusal.Setting(errors.New("no source is set"), "give --source URL, or sources in a --config file")
	}
	for _, s := range a.Config.Sources {
		opts := warehouse.Options{Stall: s.Stall, MaxDelay: s.MaxDelay, Log: a.Log.With("source", s.Name)}
		if onStatement != nil {
			opts.OnStatement = func(string) { onStatement(s.Name) }
		}
		w, err := open(s, opts)
		if err != nil {
			all.Close()
			return nil, fmt.Errorf("source %s: %w", s.Name, err)
		}
		all = append(all, Source{s, w})
	}
	return all, nil
}

var schemeForm = regexp.MustCompile(`^([A-Za-z]{1,12}):`)

// Scheme returns a source URL's scheme in lower case, or "".
func Scheme(url string) string {
	return strings.ToLower(strings.TrimSuffix(schemeForm.FindString(url), ":"))
}

func open(s config.Source, opts warehouse.Options) (warehouse.Warehouse, error) {
	switch Scheme(s.URL) {
	case "snowflake":
		return snowflake.Open(s.URL, opts)
	case "databricks":
		return databricks.Open(s.URL, opts)
	case "postgres", "postgresql":
		return postgres.Open(s.URL, opts)
	case "sqlite":
		return sqlite.Open(s.URL, opts)
	case "file":
		e := s.Export
		given := export.Options{DateOrder: e.DateOrder, TimeZone: e.TimeZone, Encoding: e.Encoding, Decimal: e.Decimal}
		for _, column := range slices.Sorted(maps.Keys(e.Columns)) {
			given.Columns = append(given.Columns, column+"="+e.Columns[column])
		}
		return export.Open(s.URL, opts, given)
	}
	return nil, refusal.Setting(errors.New("its URL has no known scheme"), "start it with snowflake://, databricks://, postgres://, sqlite: or, for an exported WAL, file:")
}
