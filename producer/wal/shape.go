package wal

import (
	"maps"
	"slices"

	"github.com/auditfeed/auditfeed/internal/sigmajson"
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
func ShapeOf(edit, metadata string) Shape {
	op, editPaths, editOK := sigmajson.EditPaths(edit)
	metadataPaths, metadataOK := sigmajson.MetadataPaths(metadata)
	shape := Shape{Op: op, KnownOp: sigmajson.IsKnownOp(op), BrokenEdit: !editOK, BrokenMetadata: !metadataOK}
	passedOver := map[string]bool{}
	for _, p := range append(editPaths, metadataPaths...) {
		passedOver[p.Name] = passedOver[p.Name] || !p.Understood
	}
	for _, name := range slices.Sorted(maps.Keys(passedOver)) {
		shape.Paths = append(shape.Paths, Path{Name: name, Understood: !passedOver[name]})
	}
	return shape
}
