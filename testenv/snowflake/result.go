package snowflake

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/ipc"
)

// Fault is how one statement goes wrong. The zero Fault is none. Apart from Error,
// each leaves the reply's count of rows true, and spoils what follows the first
// After rows. A result with no more than those is left alone.
type Fault struct {
	Error *Error
	After int
	// Cut leaves the rest out. Repeat sends the first rows again before it.
	Cut, Repeat bool
	// Stall never sends the rest. HangUp drops the connection that asks for it.
	Stall, HangUp bool
	// Hollow sends an Arrow chunk with no rows in place of the whole result.
	Hollow bool
}

// Break has fault decide the fate of each later statement. It may call the
// Server, and is called concurrently. Nil ends the faults.
func (s *Server) Break(fault func(sql string) Fault) { s.locked(func() { s.fault = fault }) }

// Signature is in the address of every chunk, where Snowflake has a secret.
const Signature = "signature-of-a-chunk"

// rowsPerChunk is small, so that tests meet the driver's downloader.
const rowsPerChunk = 2000

type result struct {
	columns []column
	rows    [][]any
}

type chunk struct {
	body          []byte
	stall, hangUp bool
}

// encode gives a result in Snowflake's JSON format, which SHOW always uses.
func (s *Server) encode(res *result, f Fault) map[string]any {
	types := make([]map[string]any, len(res.columns))
	for i, c := range res.columns {
		types[i] = map[string]any{"name": c.name, "type": strings.ToLower(c.shownType()), "nullable": true, "scale": c.scale}
	}
	rows := make([][]*string, len(res.rows))
	for i, row := range res.rows {
		rows[i] = make([]*string, len(row))
		for j, v := range row {
			if v != nil {
				rows[i][j] = new(wireText(v, res.columns[j]))
			}
		}
	}
	data := map[string]any{"rowtype": types, "total": len(rows), "queryId": newID(), "queryResultFormat": "json"}
	first := min(rowsPerChunk, len(rows))
	if f != (Fault{}) && f.After < len(rows) {
		first = f.After
	} else {
		f = Fault{}
	}
	data["rowset"] = rows[:first]
	rest := rows[first:]
	if f.Repeat {
		rest = rows
	}
	var chunks []map[string]any
	for part := range slices.Chunk(rest, rowsPerChunk) {
		body, _ := json.Marshal(part) // texts cannot fail
		body = body[1 : len(body)-1]
		if f.Cut {
			body = []byte("  ")
		}
		if f.Hollow {
			data["queryResultFormat"], data["rowset"] = "arrow", nil
			body = emptyArrowChunk()
		}
		id := newID()
		s.chunks[id] = chunk{body, f.Stall, f.HangUp}
		chunks = append(chunks, map[string]any{"url": s.http.URL + "/chunks/" + id + "?sig=" + Signature, "rowCount": len(part)})
	}
	data["chunks"] = chunks
	return data
}

func emptyArrowChunk() []byte {
	var b bytes.Buffer
	_ = ipc.NewWriter(&b, ipc.WithSchema(arrow.NewSchema(nil, nil))).Close() // a buffer cannot fail
	return b.Bytes()
}

func (s *Server) chunk(w http.ResponseWriter, r *http.Request) {
	var c chunk
	s.locked(func() {
		c = s.chunks[r.PathValue("id")]
		if !c.stall && !c.hangUp {
			delete(s.chunks, r.PathValue("id"))
		}
	})
	switch {
	case c.body == nil:
		http.NotFound(w, r)
	case c.stall:
		<-r.Context().Done()
	case c.hangUp:
		panic(http.ErrAbortHandler)
	default:
		_, _ = w.Write(c.body) // the driver may have hung up
	}
}

func wireText(v any, c column) string {
	switch v := v.(type) {
	case []byte:
		return strings.ToUpper(hex.EncodeToString(v))
	case float64:
		if c.typ == "NUMBER" {
			return strconv.FormatFloat(v, 'f', c.scale, 64)
		}
		return strconv.FormatFloat(v, 'f', -1, 64)
	case int64:
		if c.typ == "NUMBER" && c.scale > 0 {
			return fmt.Sprintf("%d.%s", v, strings.Repeat("0", c.scale))
		}
		return strconv.FormatInt(v, 10)
	}
	text, ok := v.(string)
	if !ok {
		return fmt.Sprint(v)
	}
	if c.typ != "DATE" && !strings.HasPrefix(c.typ, "TIMESTAMP") {
		return text
	}
	t := parseStored(text)
	if c.typ == "DATE" {
		return strconv.FormatInt(t.Unix()/86400, 10)
	}
	_, offset := t.Zone()
	zone := map[string]string{"TIMESTAMP_TZ": fmt.Sprintf(" %d", 1440+offset/60)}[c.typ]
	return fmt.Sprintf("%d.%09d%s", t.Unix(), t.Nanosecond(), zone)
}

// formatStored is how the stand-in itself writes a time. Such texts sort as the times do.
func formatStored(t time.Time) any {
	if t.IsZero() {
		return nil
	}
	return t.UTC().Format("2006-01-02 15:04:05.000000000")
}

func parseStored(text string) time.Time {
	for _, layout := range []string{time.DateTime, time.RFC3339, "2006-01-02 15:04:05Z07:00", "2006-01-02 15:04:05 Z07:00", time.DateOnly} {
		if t, err := time.Parse(layout, text); err == nil {
			return t
		}
	}
	return time.Time{}
}
