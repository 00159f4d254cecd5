package wal

import (
	"strconv"
	"strings"

	"github.com/auditfeed/auditfeed/schemas"
)

// An optional is a value that may be absent.
type optional[T any] struct {
	value T
	ok    bool
}

func some[T any](value T) optional[T] { return optional[T]{value, true} }

func (o optional[T]) or(other optional[T]) optional[T] {
	if o.ok {
		return o
	}
	return other
}

// pointer returns the address of the value, or nil.
func (o *optional[T]) pointer() *T {
	if o.ok {
		return &o.value
	}
	return nil
}

// An operation is what an entry's edit column says.
type operation struct {
	name, actor                 optional[string]
	rowID, columnID, columnType optional[string]
	rowVersion, prevRowVersion  optional[int64]
	cells                       []cell
	bulkRows                    []bulkRow
}

// A cell is one that an edit touched. An absent value that is known is a null.
type cell struct {
	column                  string
	name, valueType         optional[string]
	before, after           optional[string]
	knownBefore, knownAfter bool
}

// metadata is what an entry's metadata column says.
type metadata struct {
	title, url, workbookID, userEmail optional[string]
}

func isRowOp(op string) bool {
	return op == schemas.OpUpdateRow || op == schemas.OpAddRow || op == schemas.OpDeleteRow
}

func isColumnOp(op string) bool {
	return op == schemas.OpAddColumn || op == schemas.OpAddColumnFromFormula
}

func isKnownOp(op string) bool {
	return isRowOp(op) || isColumnOp(op) || op == schemas.OpCreateDatasheet || op == schemas.OpAppendFromQuery
}

// read replaces o with what s holds, reusing its cells. Broken JSON says nothing.
func (o *operation) read(s *scanner) {
	*o = operation{cells: o.cells[:0]}
	isObject := s.object(func(key string) bool {
		known := isKnownOp(key)
		if o.name.ok && (!known || isKnownOp(o.name.value)) {
			return false
		}
		*o = operation{name: some(key), cells: o.cells}
		s.object(func(key string) bool { return o.readField(s, key) })
		return known
	})
	if !isObject {
		if name, ok := s.str(); !ok {
			s.skip()
		} else if isKnownOp(name) {
			o.name = some(name)
		}
	}
	if !s.valid() {
		*o = operation{cells: o.cells[:0]}
	}
}

func (o *operation) readField(s *scanner, key string) bool {
	op := o.name.value
	switch key {
	case "blameInfo":
		return s.object(func(key string) bool { return key == "updatedBy" && s.name(&o.actor) })
	case "updatedBy":
		return s.fallback(&o.actor)
	case "rowVersion":
		return isKnownOp(op) && s.integer(&o.rowVersion)
	case "prevRowVersion":
		return isKnownOp(op) && s.integer(&o.prevRowVersion)
	case "rowId", "row_id":
		return isRowOp(op) && s.name(&o.rowID)
	case "updates":
		return isRowOp(op) && o.readUpdates(s)
	case "type":
		return isColumnOp(op) && s.name(&o.columnType)
	}
	return isColumnOp(op) && isColumnKey(key) && s.name(&o.columnID)
}

func isColumnKey(key string) bool {
	switch key {
	case "column", "columnId", "column_id", "columnName", "col", "colId", "id":
		return true
	}
	return false
}

// readUpdates reads an object keyed by column, or a list of objects or pairs.
func (o *operation) readUpdates(s *scanner) bool {
	keyed := func(column string) bool {
		s.trace.hideKey()
		c, _ := readCell(s, false)
		c.column = column
		o.cells = append(o.cells, c)
		return c.knownAfter
	}
	return s.object(keyed) || s.array(func(int) bool {
		var c cell
		var named bool
		switch start := s.pos; s.peek() {
		case '[':
			c, named = readPair(s)
		case '{':
			traced := s.trace.mark()
			if c, named = readCell(s, true); !named && !s.broken && isKeyedByColumn(s.text[start:s.pos]) {
				s.trace.rewind(traced)
				s.pos = start
				return s.object(keyed)
			}
		}
		if named {
			o.cells = append(o.cells, c)
		}
		return named && c.knownAfter
	})
}

// isKeyedByColumn reports whether an object in a list is {"<column>": value}.
func isKeyedByColumn(object string) bool {
	s, keys, reserved := scanner{text: object}, 0, false
	s.object(func(key string) bool {
		keys, reserved = keys+1, key == "type" || key == "value" || isColumnKey(key) || isValueType(key)
		return false
	})
	return keys == 1 && !reserved
}

func readPair(s *scanner) (c cell, named bool) {
	var column optional[string]
	s.array(func(i int) bool {
		switch i {
		case 0:
			return s.name(&column)
		case 1:
			c, _ = readCell(s, false)
		default:
			c = cell{}
			s.opaque()
		}
		return c.knownAfter
	})
	c.column = column.value
	return c, column.ok
}

// readCell reads a value that is bare, {"type": t, "value": v} or {"<type>": v}.
// In a list, the same object also names the column.
func readCell(s *scanner, listed bool) (c cell, named bool) {
	switch s.peek() {
	case '{':
	case '[':
		s.opaque()
		return c, false
	default:
		c.after, c.knownAfter = s.cellValue(), true
		return c, false
	}
	var column optional[string]
	var wrapped, tagged, others bool
	s.object(func(key string) bool {
		switch {
		case key == "type":
			return s.name(&c.valueType)
		case key == "value" || key == "newValue":
			wrapped, tagged = s.peek() == '{', false
			c.after, c.knownAfter = s.cellValue(), true
		case listed && isColumnKey(key):
			if key == "id" {
				return s.fallback(&column)
			}
			return s.name(&column)
		case !c.knownAfter && isValueType(key):
			c.valueType, c.after, c.knownAfter, tagged = some(key), s.cellValue(), true, true
		default:
			if others = true; !listed {
				s.trace.hideKey() // it may be part of a bare value
			}
			s.opaque()
			return false
		}
		return true
	})
	switch {
	case tagged && others && !listed:
		c = cell{}
	case wrapped && listed && !c.valueType.ok:
		c, _ = readCell(&scanner{text: c.after.value}, false)
	}
	c.column = column.value
	return c, column.ok
}

func isValueType(key string) bool {
	switch strings.ToLower(key) {
	case "text", "string", "number", "integer", "int", "float", "double", "decimal", "boolean", "bool", "logical",
		"checkbox", "date", "datetime", "timestamp", "variant", "json", "array", "list", "link", "file", "geography", "null":
		return true
	}
	return false
}

func readMetadata(s *scanner) (m metadata) {
	isObject := s.object(func(key string) bool {
		switch key {
		case "elementTitle":
			return s.name(&m.title)
		case "inputTableTitle":
			return s.fallback(&m.title)
		case "sigmaUrl":
			return s.name(&m.url)
		case "workbookUrl":
			return s.fallback(&m.url)
		case "workbookId":
			return s.name(&m.workbookID)
		case "userEmail":
			return s.name(&m.userEmail)
		}
		return key == "tableName" // known, and ds_id says the same
	})
	if !isObject {
		s.skip()
	}
	if !s.valid() {
		return metadata{}
	}
	return m
}

// name reads a string or a number into an id or a name. Null and "" leave it alone.
func (s *scanner) name(into *optional[string]) bool {
	text, ok := s.str()
	if !ok {
		if c := s.peek(); c != '-' && c-'0' >= 10 {
			return c == 'n'
		}
		text = s.skip()
	}
	if text != "" {
		*into = some(text)
	}
	return true
}

// fallback is name for a key that yields to another.
func (s *scanner) fallback(into *optional[string]) bool {
	var found optional[string]
	understood := s.name(&found)
	*into = into.or(found)
	return understood
}

// integer reads a whole number, which may be quoted.
func (s *scanner) integer(into *optional[int64]) bool {
	var text optional[string]
	if understood := s.name(&text); !text.ok {
		return understood
	}
	n, err := strconv.ParseInt(text.value, 10, 64)
	*into = optional[int64]{n, err == nil}
	return into.ok
}

// cellValue reads a string's text, a null, or anything else as it is written.
func (s *scanner) cellValue() optional[string] {
	if text, ok := s.str(); ok {
		return some(text)
	}
	if text := s.opaque(); text != "null" {
		return some(text)
	}
	return optional[string]{}
}

// opaque is skip for users' data, whose keys must not be traced.
func (s *scanner) opaque() string {
	trace := s.trace
	s.trace = nil
	text := s.skip()
	s.trace = trace
	return text
}
