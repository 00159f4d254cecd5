package sigmajson

import (
	"regexp"
	"strings"
)

// Path is a key path that was met, such as edit.updateRow.updates.*.type.
type Path struct {
	Name       string
	Understood bool
}

// EditPaths parses an edit column, and returns its operation as a key that is safe
// to show, the paths met, and whether the text was JSON or empty.
func EditPaths(text string) (op string, paths []Path, ok bool) {
	var o Operation
	paths, ok = tracePaths("edit", text, o.read)
	if o.Name.OK {
		op = safeKey(o.Name.V)
	}
	return op, paths, ok
}

// MetadataPaths is EditPaths for a metadata column.
func MetadataPaths(text string) (paths []Path, ok bool) {
	return tracePaths("metadata", text, func(s *scanner) { readMetadata(s) })
}

func tracePaths(column, text string, read func(*scanner)) (paths []Path, ok bool) {
	s := scanner{text: text, trace: &tracer{path: []string{column}}}
	read(&s)
	if !s.valid() {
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
