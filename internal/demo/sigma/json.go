package sigma

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/auditfeed/auditfeed/schemas"
	"github.com/auditfeed/auditfeed/source"
)

func (s *Simulator) editJSON(t *table, e *Edit) string {
	var inner []string
	if namesEditor(e.Op) {
		inner = []string{"updatedBy", quote(e.Actor)}
		if !s.oneIn(3) {
			inner = []string{"blameInfo", object(inner...)}
		}
	}
	switch e.Op {
	case schemas.OpAddColumn, schemas.OpAddColumnFromFormula:
		inner = append(inner, "type", quote(e.Column.Type))
	case schemas.OpAddRow:
		inner = append(inner, "rowVersion", strconv.FormatInt(e.EditNum, 10))
	case schemas.OpUpdateRow:
		inner = append(inner, "prevRowVersion", strconv.FormatInt(e.PrevRowVersion, 10), "updates", s.updatesJSON(t, e))
	}
	return object(e.Op, object(inner...))
}

func namesEditor(op string) bool {
	return op != schemas.OpCreateDatasheet && op != schemas.OpAddColumn && op != schemas.OpAddColumnFromFormula
}

// updatesJSON writes an object keyed by column, a list of objects or a list of pairs.
func (s *Simulator) updatesJSON(t *table, e *Edit) string {
	var keyed, objects, pairs []string
	form := s.rand.IntN(3)
	for _, code := range e.Changed {
		kind := t.columns[slices.IndexFunc(t.columns, func(c column) bool { return c.Code == code })].Type
		bare := literal(kind, e.After[code])
		value := [...]string{object("type", quote(kind), "value", bare), object(kind, bare), bare}[form]
		keyed = append(keyed, code, value)
		objects = append(objects, object("column", quote(code), "type", quote(kind), "value", bare))
		pairs = append(pairs, list(quote(code), value))
	}
	return pick(s.rand, []string{object(keyed...), list(objects...), list(pairs...)})
}

// metadataJSON also notes in e which title and URL it wrote.
func (s *Simulator) metadataJSON(t *table, e *Edit) string {
	titleKey, urlKey := "elementTitle", "sigmaUrl"
	if s.oneIn(3) {
		titleKey, urlKey = "inputTableTitle", "workbookUrl"
	}
	var members []string
	if !s.oneIn(30) {
		e.Title = t.title
		members = append(members, titleKey, quote(e.Title))
	}
	if s.rand.IntN(100) >= 45 {
		e.URL = fmt.Sprintf("https://app.example.com/acme/workbook/%s-%s", t.sheet.workbook, t.workbook[:8])
		members = append(members, urlKey, quote(e.URL))
	}
	if !namesEditor(e.Op) || !s.oneIn(10) {
		members = append(members, "userEmail", quote(e.Actor))
	}
	if !s.oneIn(5) {
		members = append(members, "workbookId", quote(t.workbook), "tableName", quote(t.dataName()))
	}
	return object(members...)
}

func literal(kind string, v source.Value) string {
	switch {
	case v.Null:
		return "null"
	case kind == typeNumber, kind == typeBoolean:
		return v.Text
	}
	return quote(v.Text)
}

// object takes keys and JSON values in turn, and keeps their order.
func object(members ...string) string {
	parts := make([]string, 0, len(members)/2)
	for pair := range slices.Chunk(members, 2) {
		parts = append(parts, quote(pair[0])+":"+pair[1])
	}
	return "{" + strings.Join(parts, ",") + "}"
}

func list(items ...string) string { return "[" + strings.Join(items, ",") + "]" }

func quote(text string) string {
	quoted, _ := json.Marshal(text) // a string always encodes
	return string(quoted)
}
