package wal

import (
	"regexp"
	"slices"
	"strings"
)

// Shape is the structure of one WAL entry, without its values.
type Shape struct {
	// Op is the operation, or empty if the entry names none.
	Op string
	// KnownOp is true if Op is one that auditfeed reads in full.
	KnownOp bool
	// BrokenEdit and BrokenMetadata are true if that column is not JSON, or
	// nests too deeply. It then has no Paths.
	BrokenEdit, BrokenMetadata bool
	// Paths are in order of name, each once.
	Paths []Path
}

// Path is a key path, such as edit.updateRow.updates.*.type or
// metadata.userEmail. A list's elements are [], and * stands for a column's
// code or another key that could be users' data. Paths stop at a cell's value.
type Path struct {
	Name string
	// Understood is false if auditfeed passed over the path anywhere in the entry.
	Understood bool
}

// ShapeOf reads an entry's edit and metadata columns as a Source does, and
// reports what it met. An empty column counts as null.
func ShapeOf(edit, metadata string) (shape Shape) {
	var op operation
	editPaths, editOK := tracePaths("edit", edit, op.read)
	metadataPaths, metadataOK := tracePaths("metadata", metadata, func(s *scanner) { readMetadata(s) })
	shape.BrokenEdit, shape.BrokenMetadata = !editOK, !metadataOK
	if op.name.ok {
		shape.Op, shape.KnownOp = safeKey(op.name.value), isKnownOp(op.name.value)
	}
	paths := append(editPaths, metadataPaths...)
	slices.SortFunc(paths, func(a, b Path) int { return strings.Compare(a.Name, b.Name) })
	for _, p := range paths {
		if last := len(shape.Paths) - 1; last >= 0 && shape.Paths[last].Name == p.Name {
			shape.Paths[last].Understood = shape.Paths[last].Understood && p.Understood
		} else {
			shape.Paths = append(shape.Paths, p)
		}
	}
	return shape
}

func tracePaths(column, text string, read func(*scanner)) (paths []Path, ok bool) {
	s := scanner{text: text, trace: &tracer{path: []string{column}}}
	if read(&s); !s.valid() {
		return nil, text == ""
	}
	return s.trace.paths, true
}

// Sigma's own keys are camel case. Codes, ids and prose are not.
var fieldName = regexp.MustCompile(`^[a-z_$][A-Za-z_]{0,40}[0-9]{0,2}$`)

func safeKey(key string) string {
	if fieldName.MatchString(key) {
		return key
	}
	return "*"
}

// A tracer notes the paths that a scanner visits. A nil tracer does nothing.
type tracer struct {
	path  []string
	paths []Path
}

func (t *tracer) push(key string) {
	if t != nil {
		t.enter(key)
	}
}

func (t *tracer) enter(key string) { t.path = append(t.path, "."+safeKey(key)) }

func (t *tracer) pushElement() {
	if t != nil {
		t.path = append(t.path, "[]")
	}
}

// hideKey turns the key that was pushed last into a wildcard.
func (t *tracer) hideKey() {
	if t != nil {
		t.path[len(t.path)-1] = ".*"
	}
}

func (t *tracer) pop(understood bool) {
	if t != nil {
		t.leave(understood)
	}
}

func (t *tracer) leave(understood bool) {
	t.paths = append(t.paths, Path{Name: strings.Join(t.path, ""), Understood: understood})
	t.path = t.path[:len(t.path)-1]
}

// mark returns the point to which rewind forgets paths.
func (t *tracer) mark() int {
	if t == nil {
		return 0
	}
	return len(t.paths)
}

func (t *tracer) rewind(mark int) {
	if t != nil {
		t.paths = t.paths[:mark]
	}
}
