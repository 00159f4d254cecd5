package sink_test

import (
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/auditfeed/auditfeed/consumer/sink"
	"github.com/auditfeed/auditfeed/testenv/opensearch"
	"github.com/auditfeed/auditfeed/testenv/samples"
)

// elasticPlace is a stand-in whose user may write documents, but not create an index.
func elasticPlace(t *testing.T) place {
	var ids, documents inbox
	addr := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != "writer" || password != hush || r.URL.Path != "/proxy/audit/_bulk" {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		var items []string
		for pair := range slices.Chunk(lines(string(must(io.ReadAll(r.Body)))), 2) {
			status := http.StatusConflict
			if id := gjson.Get(pair[0], "create._id").Str; !slices.Contains(ids.all(), id) {
				status = http.StatusCreated
				ids.add(id)
				documents.add(gjson.Get(pair[1], "auditfeed").Raw)
			}
			items = append(items, fmt.Sprintf(`{"create":{"status":%d}}`, status))
		}
		fmt.Fprintf(w, `{"items":[%s]}`, strings.Join(items, ","))
	})
	return place{url: "elastic+http://writer:" + hush + "@" + addr + "/proxy/audit", unique: true, read: documents.all}
}

// An index is the URL of one on the real OpenSearch.
type index string

func newIndex(t *testing.T) index {
	return index("http://" + opensearch.Addr(t) + "/t" + strings.ToLower(rand.Text()))
}

func (i index) call(method, path, body string) gjson.Result {
	req := must(http.NewRequest(method, string(i)+path, strings.NewReader(body)))
	req.Header.Set("Content-Type", "application/json")
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		panic(err)
	}
	defer resp.Body.Close()
	text := must(io.ReadAll(resp.Body))
	if resp.StatusCode != http.StatusOK {
		panic(string(text))
	}
	return gjson.ParseBytes(text)
}

func (i index) search(query, field string) (found []string) {
	i.call("POST", "/_refresh", "")
	for _, hit := range i.call("POST", "/_search", `{"size":1000,"query":`+query+`}`).Get("hits.hits").Array() {
		found = append(found, hit.Get(field).Raw)
	}
	return found
}

func (i index) place() place {
	return place{url: "elastic+" + string(i), unique: true, unordered: true, read: func() []string { return i.search(`{"match_all":{}}`, "_source.auditfeed") }}
}

func opensearchPlace(t *testing.T) place { return newIndex(t).place() }

func TestOpenSearchTakesEachFormatTwiceAndMapsNoUsersNames(t *testing.T) {
	events := samples.All()
	for format, want := range map[string]int{"ecs": len(events), "ocsf": len(events), "json": len(events), "cells": len(events) + 3} {
		i := newIndex(t)
		s := place{url: i.place().url, options: sink.Options{Format: format}}.open(t)
		write(t, s, events[0]) // its cell looks like a date
		write(t, s, events...)
		write(t, s, events...)
		if got := i.search(`{"match_all":{}}`, "_id"); len(got) != want {
			t.Errorf("%s: %d documents, want %d", format, len(got), want)
		}
		mapping := i.call("GET", "/_mapping", "").Raw
		if strings.Contains(mapping, "Amount") || strings.Contains(mapping, "3HNOK9IT3B") || !strings.Contains(mapping, `"occurred_at":{"type":"date"}`) {
			t.Errorf("%s: %s", format, mapping)
		}
	}
}

func TestOpenSearchRejectsOneDocumentButAClosedIndexIsFatal(t *testing.T) {
	i, events := newIndex(t), samples.Edits(5)
	i.call("PUT", "", `{"mappings":{"properties":{"auditfeed.edit.changes.new_value":{"type":"long"}}}}`)
	events[3] = samples.Edit(4, hush)
	s := i.place().open(t)
	writeRejecting(t, s, events, 3)
	i.place().expect(t, slices.Delete(events, 3, 4))
	fails(t, open(t, i.place().url+"?pipeline=missing"), true, "illegal_argument_exception")
	i.call("POST", "/_close", "")
	fails(t, s, true, "index_closed_exception")
}

func TestEveryBulkItemIsRead(t *testing.T) {
	replying := func(body string) sink.Sink { return open(t, "elastic+http://"+serve(t, answer(200, body))) }
	item := func(status int, errorType string) sink.Sink {
		return replying(fmt.Sprintf(`{"items":[{"create":{"status":%d,"error":{"type":%q,"reason":"value [%s]"}}}]}`, status, errorType, hush))
	}
	write(t, item(409, "version_conflict_engine_exception"), samples.Edits(1)...)
	writeRejecting(t, item(400, "document_parsing_exception"), samples.Edits(1), 0)
	fails(t, item(429, "es_rejected_execution_exception"), false, "429")
	fails(t, item(503, "unavailable_shards_exception"), false, "unavailable_shards_exception")
	fails(t, item(403, "security_exception"), true, "security_exception")
	fails(t, replying(`{"items":[]}`), false, "every document")
	fails(t, replying(`<html>`), false, "every document")
}
