package postgres

import (
	"fmt"

	"github.com/auditfeed/auditfeed/internal/warehouse"
)

var literal = warehouse.QuoteWith("'")

var dialect = warehouse.Dialect{
	Quote:   warehouse.QuoteWith(`"`),
	Literal: literal,
	Integer: integer,
	Text:    text,
	Instant: text, // sessions are in UTC, with ISO dates
	Key:     key,
	Exact:   true,
}

func text(column, typ string) string {
	if typ == "bytea" {
		column = "encode(" + column + ", 'hex')"
	}
	return "(" + column + `::text COLLATE "C")`
}

func integer(column, typ string) string {
	const whole = "(CASE WHEN %[1]s = trunc(%[1]s) AND %[1]s BETWEEN -9223372036854775808 AND 9223372036854775807 THEN %[1]s::int8 END)"
	switch typ {
	case "int2", "int4", "int8":
		return column
	case "numeric":
		return fmt.Sprintf(whole, column)
	}
	// Only CASE makes sure that the check comes before the cast.
	t := text(column, typ)
	return fmt.Sprintf(`(CASE WHEN %s ~ '^ *[+-]?[0-9]{1,38}([.]0{0,38})? *$' THEN %s END)`, t, fmt.Sprintf(whole, t+"::numeric"))
}

// key leaves a uuid or bytes as they are: no row is converted, and an index serves.
func key(column, typ string) warehouse.Key {
	cast := func(prefix, typ string) func(string, bool) string {
		return func(text string, _ bool) string { return literal(prefix+text) + "::" + typ }
	}
	switch typ {
	case "bytea":
		return warehouse.Key{Expr: column, Text: text("k", typ), IsBinary: "1", Literal: cast(`\x`, typ)}
	case "uuid":
		return warehouse.Key{Expr: column, Text: text("uuid_out(k)", typ), IsBinary: "0", Literal: cast("", typ)}
	}
	return warehouse.Key{Expr: text(column, typ), Text: "k", IsBinary: "0", Literal: cast("", "text")}
}
