package sink_test

import (
	"crypto/hmac"
	"crypto/sha256"
	"crypto/tls"
	"encoding/base64"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/auditfeed/auditfeed/consumer/sink"
	"github.com/auditfeed/auditfeed/schemas"
	"github.com/auditfeed/auditfeed/testenv/samples"
)

func webhookPlace(t *testing.T) place {
	var got inbox
	return place{url: "http://" + serve(t, func(_ http.ResponseWriter, r *http.Request) { got.add(string(must(io.ReadAll(r.Body)))) }), read: got.all}
}

func TestWebhooksAreSignedWithTheCurrentSecretAndKeepTheirOwnQuery(t *testing.T) {
	var keys inbox
	cert, _, config := certificate(t)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.RequestURI != "/a%2Fb/?z=1&token=x%2by&flag&a=2" || r.Header.Get("Authorization") != "Bearer b" {
			t.Errorf("%s with %v", r.RequestURI, r.Header)
		}
		signed := r.Header.Get("webhook-id") + "." + r.Header.Get("webhook-timestamp") + "." + string(must(io.ReadAll(r.Body)))
		for _, key := range []string{"old", "new"} {
			mac := hmac.New(sha256.New, []byte(key))
			mac.Write([]byte(signed))
			if r.Header.Get("webhook-signature") == "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)) && strings.HasPrefix(signed, "event-0001.1800000000.{") {
				keys.add(key)
			}
		}
	}))
	server.TLS = config
	server.StartTLS()
	t.Cleanup(server.Close)
	secret := tempFile(t, "old\n")
	s := place{
		url:     server.URL + "/a%2Fb/?z=1&hmac_secret_file=" + secret + "&token=x%2by&flag&ca_file=" + cert + "&a=2&bearer_token=b",
		options: sink.Options{Now: func() time.Time { return time.Unix(1800000000, 0) }},
	}.open(t)
	write(t, s, samples.Edits(1)...)
	must(0, os.WriteFile(secret, []byte("whsec_"+base64.StdEncoding.EncodeToString([]byte("new"))), 0o600))
	write(t, s, samples.Edits(1)...)
	if got := strings.Join(keys.all(), " "); got != "old new" {
		t.Errorf("verified with %q", got)
	}
	fails(t, open(t, server.URL+"/"+hush), true, "ca_file")
}

// Under TLS 1.3 the server's verdict comes while the request is being written.
func TestAMissingClientCertificateIsRefusedAtTheFirstTry(t *testing.T) {
	ca, _, config := certificate(t)
	config.ClientAuth = tls.RequireAndVerifyClientCert
	s := open(t, "https://"+listen(t, config, func(c net.Conn) {
		_ = c.(*tls.Conn).Handshake()
		_, _ = io.Copy(io.Discard, c.(*tls.Conn).NetConn()) // or a reset could overtake the alert
	})+"?ca_file="+ca)
	for _, size := range []int{1, 1 << 20} {
		events := []*schemas.Event{samples.Edit(1, strings.Repeat("x", size))}
		for range 20 {
			if _, err := s.Write(t.Context(), events); !sink.Fatal(err) || !strings.Contains(err.Error(), "cert_file") {
				t.Errorf("with a cell of %d bytes: %v", size, err)
			}
		}
	}
}

func TestARetriedBatchDoesNotPostItsFirstEventsAgain(t *testing.T) {
	var requests, got inbox
	p := place{read: got.all, url: "http://" + serve(t, func(w http.ResponseWriter, r *http.Request) {
		requests.add("")
		switch len(requests.all()) {
		case 2:
			w.Header().Set("Retry-After", "1")
			w.WriteHeader(http.StatusTooManyRequests)
		case 4:
			w.WriteHeader(http.StatusBadGateway)
		default:
			got.add(string(must(io.ReadAll(r.Body))))
		}
	})}
	s, events := p.open(t), samples.Edits(4)
	if _, err := s.Write(t.Context(), events); err == nil || sink.Fatal(err) || !strings.Contains(err.Error(), "502") {
		t.Fatal(err)
	}
	write(t, s, events...)
	p.expect(t, events)
}

func TestWebhookStatusesAreToldApart(t *testing.T) {
	replying := func(status int) sink.Sink { return open(t, "http://"+serve(t, answer(status, hush))+"/services/"+hush) }
	for _, status := range []int{400, 409, 413, 422} {
		writeRejecting(t, replying(status), samples.Edits(2), 0, 1)
	}
	for status, fatal := range map[int]bool{401: true, 403: true, 404: true, 410: true, 408: false, 429: false, 500: false, 503: false} {
		fails(t, replying(status), fatal, http.StatusText(status))
	}
}
