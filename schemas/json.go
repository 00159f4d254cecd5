package schemas

import (
	"bytes"
	"encoding/json"
)

// AppendJSON appends the event as one line of JSON, without a line break: the
// schema's field names, no union wrappers, and RFC 3339 times. Empty lists are
// [], never null.
func AppendJSON(dst []byte, e *Event) ([]byte, error) {
	c := *e
	if e.Edit != nil {
		p := *e.Edit
		p.Changes, c.Edit = list(p.Changes), &p
	}
	if e.DDL != nil {
		p := *e.DDL
		p.TableColumns, c.DDL = list(p.TableColumns), &p
	}
	if e.Notice != nil {
		p := *e.Notice
		p.EditRanges, p.Marks, c.Notice = list(p.EditRanges), list(p.Marks), &p
	}
	if e.Alert != nil {
		p := *e.Alert
		p.EvidenceIDs, c.Alert = list(p.EvidenceIDs), &p
	}
	if e.Heartbeat != nil {
		p := *e.Heartbeat
		p.SourceStates, p.Marks, c.Heartbeat = list(p.SourceStates), list(p.Marks), &p
	}
	buf := bytes.NewBuffer(dst)
	enc := json.NewEncoder(buf)
	enc.SetEscapeHTML(false)
	if err := enc.Encode(&c); err != nil {
		return dst, err
	}
	return bytes.TrimSuffix(buf.Bytes(), []byte("\n")), nil
}

func list[T any](s []T) []T {
	if s == nil {
		return []T{}
	}
	return s
}
