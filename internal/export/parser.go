package export

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/tidwall/gjson"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"

	"github.com/auditfeed/auditfeed/internal/refusal"
	"github.com/auditfeed/auditfeed/source"
)

const endWithLineBreak = " or, if the row is whole, end the file with a line break"

// record is a row as the file spells it.
type record struct {
	values [columnCount]source.Value
	// atEnd marks the value that the file stops in, with no line end after it.
	atEnd [columnCount]bool
}

// records is a file's format.
type records interface {
	// next returns io.EOF after the last record.
	next() (record, error)
	// line is where the last record began. It may be slow.
	line() int
}

// row is a row as the warehouse would hold it.
type row struct {
	values  [columnCount]source.Value
	editNum int64
	// numbered is false if values[colEditNum] is not a whole number.
	numbered bool
	// doubtAt, if not zero, is the line of a last row whose number may have lost
	// digits to a cut. Only the other rows can tell.
	doubtAt int
}

// parser reads one file. It holds one row at a time, and so reads the file once
// more, ahead of itself, if a value needs the other rows to settle it.
type parser struct {
	settings
	file *io.SectionReader
	log  *slog.Logger

	evidence *evidence
	lastTime string
	lastZone *time.Location
	warned   bool
}

// dilemma is a value that cannot be read as it stands.
type dilemma struct{ cause, fix string }

func (d *dilemma) Error() string { return d.cause }

func parse(ctx context.Context, file *io.SectionReader, s settings, log *slog.Logger, each func(*row) error) error {
	in, err := unpack(ctx, file)
	if err != nil {
		return err
	}
	var detected encoding.Encoding
	if detected, err = detectEncoding(in, s.encoding); err != nil {
		return err
	}
	if s.encoding == nil && detected == charmap.Windows1252 {
		log.Warn("the export is not UTF-8, and is read as Windows-1252; if it is neither, pass --encoding NAME")
	}
	s.encoding = detected
	p := &parser{settings: s, file: file, log: log}
	rows, hasEdits := 0, false
	err = p.scan(ctx, func(rec record, at records) error {
		r, err := p.convert(ctx, rec)
		if d, ok := errors.AsType[*dilemma](err); ok {
			return refuse(at.line(), d.fix, "%s", d.cause)
		} else if err != nil {
			return err
		}
		if rec.atEnd[colEditNum] {
			r.doubtAt = at.line()
		}
		rows, hasEdits = rows+1, hasEdits || !r.values[colEdit].Null
		return each(&r)
	})
	if err == nil && rows > 1 && !hasEdits {
		return refusal.Setting(errors.New("the column edit is empty in every row"), exportAgain+", or name another column with --column edit=HEADER")
	}
	return err
}

func (p *parser) scan(ctx context.Context, each func(record, records) error) error {
	in, err := p.open(ctx)
	for err == nil {
		var rec record
		if rec, err = in.next(); errors.Is(err, io.EOF) {
			return nil
		} else if err == nil {
			err = each(rec, in)
		}
	}
	return err
}

// open finds the format from the contents, whatever the file is called.
func (p *parser) open(ctx context.Context) (records, error) {
	in, err := unpack(ctx, p.file)
	if err != nil {
		return nil, err
	}
	if p.encoding != nil {
		in = bufio.NewReaderSize(p.encoding.NewDecoder().Reader(in), headBytes)
	}
	head, err := peek(in)
	if err != nil {
		return nil, err
	}
	h := p.findHeader(head)
	missing := p.missing(h.layout)
	switch start := bytes.TrimLeft(head, bom+" \t\r\n"); {
	case len(missing) == 0:
		return newDelimited(in, p.settings, h)
	case len(start) == 0:
		return nil, refusal.Setting(errors.New("the file is empty"), exportAgain)
	case start[0] == '{', start[0] == '[':
		return newObjects(in, p.settings, start[0] == '[')
	}
	for line := range bytes.Lines(head) {
		if h.found == 0 && line[0] == '{' && gjson.ValidBytes(line) {
			return nil, refuse(1, "remove it, as JSON Lines has no titles or comments", "text comes before the first JSON row")
		}
	}
	return nil, p.refuseMissing(h.line, missing)
}

func (p *parser) convert(ctx context.Context, rec record) (r row, err error) {
	if c, cut := p.cutShort(rec); cut {
		return r, &dilemma{"the file is cut off in the row's " + c.String(), exportAgain + endWithLineBreak}
	}
	r.values = rec.values
	others := func() (*evidence, error) { return p.survey(ctx) }
	id, stamp := &r.values[colDSID], &r.values[colTimestamp]
	if id.Text, err = readID(unwrap(id.Text), others); err != nil {
		return r, err
	}
	if r.editNum, r.numbered, err = p.readEditNum(unwrap(r.values[colEditNum].Text), others); err != nil {
		return r, err
	}
	text := unwrap(stamp.Text)
	if text == "" {
		*stamp = source.Value{Null: true}
		return r, nil
	}
	switch at, err := p.readTime(text, others); {
	case err == nil:
		p.lastTime, stamp.Text = text, at.UTC().Format(time.RFC3339Nano)
	case r.numbered && id.Text != "": // a stray keeps its text
		return r, err
	}
	return r, nil
}

// cutShort judges the value that a file with no final line end stops in. Many
// whole files end so, so the value has to look incomplete.
func (p *parser) cutShort(rec record) (column, bool) {
	for c := range columnCount {
		if !rec.atEnd[c] {
			continue
		}
		switch text := unwrap(rec.values[c].Text); {
		case text == "":
			return c, true
		case c == colDSID:
			id, _ := decodeID(text)
			return c, uuid.Validate(id) != nil
		case c == colTimestamp:
			return c, len(text) < len(p.lastTime) && strings.HasPrefix(zeroed(p.lastTime), zeroed(text))
		case c == colEdit, c == colMetadata:
			return c, !gjson.Valid(text)
		}
	}
	return 0, false
}

// zeroed keeps the shape of a value, and none of its digits.
func zeroed(text string) string {
	return strings.Map(func(r rune) rune {
		if '0' <= r && r <= '9' {
			return '0'
		}
		return r
	}, text)
}

// unwrap removes padding, and the guards that keep a spreadsheet from
// converting a value: ="007" and '007.
func unwrap(text string) string {
	text = strings.TrimSpace(text)
	if inner, ok := strings.CutPrefix(text, `="`); ok {
		return strings.TrimSuffix(inner, `"`)
	}
	return strings.TrimPrefix(text, "'")
}

// evidence is what all of a file's rows show of its conventions.
type evidence struct {
	orders       orders // those that fit every date
	point, comma bool   // some edit_num can only have this decimal mark
	noDecimals   bool   // some edit_num is whole only if it has no decimal comma
	otherID      bool   // some ds_id has the length of unpadded base64, and is not
}

// witness returns the evidence, which costs a read of the file the first time.
type witness func() (*evidence, error)

func (p *parser) survey(ctx context.Context) (*evidence, error) {
	if p.evidence != nil {
		return p.evidence, nil
	}
	e := &evidence{orders: dmy | mdy | ymd}
	err := p.scan(ctx, func(rec record, _ records) error {
		e.noteID(unwrap(rec.values[colDSID].Text))
		e.noteNumber(unwrap(rec.values[colEditNum].Text))
		e.noteTime(unwrap(rec.values[colTimestamp].Text))
		return nil
	})
	if err == nil {
		p.evidence = e
	}
	return e, err
}
