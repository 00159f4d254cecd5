package sink

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/auditfeed/auditfeed/consumer/format"
	"github.com/auditfeed/auditfeed/internal/refusal"
	"github.com/auditfeed/auditfeed/schemas"
)

const bulkSize = 5 << 20

// elasticMappings is for an index that we create. With date detection on, a
// first cell that looks like a date would make the index refuse all other text.
const elasticMappings = `{"mappings":{"_meta":{"auditfeed_layout":1},"date_detection":false,
"properties":{"@timestamp":{"type":"date"},"time":{"type":"date"},"message":{"type":"text"}},
"dynamic_templates":[
{"auditfeed_times":{"match_pattern":"regex","match":"^(.*_at|.*_time|not_before|created|start|end)$","mapping":{"type":"date"}}},
{"auditfeed_text":{"match_mapping_type":"string","mapping":{"type":"keyword","ignore_above":8191}}}]}}`

// elastic creates documents in Elasticsearch or OpenSearch, under the events' ids.
type elastic struct {
	*endpoint
	enc      *format.Encoder
	index    string // the escaped path
	query    string
	prepared bool
}

var indexName = regexp.MustCompile(`^[^-_+A-Z\\/*?"<>| ,#:][^A-Z\\/*?"<>| ,#:]{0,254}$`)

func openElastic(t *target, enc *format.Encoder, o Options) (Sink, error) {
	// Whatever comes before the index is a proxy's prefix.
	prefix, index := path.Split(strings.TrimSuffix(t.Path, "/"))
	if named := t.take("index", ""); named != "" {
		prefix, index = t.Path, named
	}
	index = cmp.Or(index, "auditfeed")
	if !indexName.MatchString(index) || strings.Trim(index, ".") == "" {
		return nil, refusal.Setting(errors.New("the index's name is not valid"), `use lower case, with none of \/*?"<>|,#: or a space, and no leading - _ or +`)
	}
	s := &elastic{endpoint: newEndpoint(t, o), enc: enc, index: (&url.URL{Path: path.Join("/", prefix, index)}).EscapedPath()}
	if pipeline := t.take("pipeline", ""); pipeline != "" {
		s.query = "?pipeline=" + url.QueryEscape(pipeline)
	}
	switch key, password := t.secret("api_key", ""), t.password(); {
	case !key.IsZero():
		s.authorization = tokenAuth("ApiKey", key)
	case t.User != nil:
		s.authorization = basicAuth(t.User.Username(), password)
	default:
		t.check(password.IsZero(), "password", "a user too, as USER@HOST")
	}
	return s, t.finish()
}

func (s *elastic) Write(ctx context.Context, events []*schemas.Event) ([]Rejection, error) {
	if !s.prepared && len(events) > 0 {
		if err := s.prepare(ctx); err != nil {
			return nil, err
		}
	}
	b := newBatch(s.enc, events)
	for i, r := range b.records {
		id := r.event.EventID
		if s.enc.Name() == "cells" {
			id += "/" + strconv.Itoa(r.line)
		}
		quoted, _ := json.Marshal(id)
		b.records[i].data = fmt.Appendf(nil, `{"create":{"_id":%s}}`+"\n%s\n", quoted, r.data)
	}
	return b.deliver(ctx, bulkSize, func(ctx context.Context, records []record) error { return s.bulk(ctx, b, records) })
}

// prepare creates the index. If it exists, is a data stream or is not ours to
// create, its mappings are someone else's, and _bulk will report any real fault.
func (s *elastic) prepare(ctx context.Context) error {
	r, err := s.do(ctx, http.MethodPut, s.index, http.Header{"Content-Type": {"application/json"}}, []byte(elasticMappings))
	if err != nil {
		return err
	}
	if r.status == http.StatusTooManyRequests || r.status == http.StatusUnauthorized || r.status > http.StatusNotImplemented || r.status == http.StatusInternalServerError {
		return s.failure(r, "")
	}
	s.prepared = true
	return nil
}

type elasticError struct {
	Type   string `json:"type"`
	Reason string `json:"reason"` // never shown: it quotes the value
}

var (
	// documentFaults are the errors that one document causes. Any other 400, such
	// as a closed index, would send the whole feed to the dead letters.
	documentFaults = []string{
		"mapper_parsing_exception", "mapper_exception", "document_parsing_exception", "strict_dynamic_mapping_exception", "action_request_validation_exception",
	}
	documentFaultReason = regexp.MustCompile(`^(Document contains at least one immense term|mapper \[|can't merge a non object mapping)`)
	failedField         = regexp.MustCompile(`^(?:\[\d+:\d+\] )?failed to parse field \[([\w.@]+)\]`)
	errorType           = regexp.MustCompile(`^[a-z_]{1,80}$`)
)

func (e elasticError) inDocument() bool {
	return slices.Contains(documentFaults, e.Type) || documentFaultReason.MatchString(e.Reason)
}

func (e elasticError) String() string {
	if m := failedField.FindStringSubmatch(e.Reason); m != nil {
		return errorType.FindString(e.Type) + " in " + m[1]
	}
	return errorType.FindString(e.Type)
}

func (s *elastic) bulk(ctx context.Context, b *batch, records []record) error {
	r, err := s.do(ctx, http.MethodPost, s.index+"/_bulk"+s.query, http.Header{"Content-Type": {"application/x-ndjson"}}, joinRecords(records))
	if err != nil {
		return err
	}
	var answer struct {
		Error elasticError `json:"error"`
		Items []struct {
			Create struct {
				Status int          `json:"status"`
				Error  elasticError `json:"error"`
			} `json:"create"`
		} `json:"items"`
	}
	malformed := json.Unmarshal(r.body, &answer) != nil
	switch {
	case r.status == http.StatusBadRequest && answer.Error.inDocument():
		return &badDataError{reason: "the index refused it: " + answer.Error.String()}
	case !r.ok():
		return s.failure(r, answer.Error.String())
	case malformed || len(answer.Items) != len(records):
		return s.failure(r, "the reply does not account for every document")
	}
	for i, item := range answer.Items {
		switch status, cause := (reply{status: item.Create.Status}), item.Create.Error; {
		case status.ok(), status.status == http.StatusConflict: // already delivered
		case status.status == http.StatusBadRequest && cause.inDocument():
			b.reject(records[i], "the index refused it: "+cause.String())
		default:
			return s.failure(status, cause.String())
		}
	}
	return nil
}
