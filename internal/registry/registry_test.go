package registry_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/auditfeed/auditfeed/internal/refusal"
	"github.com/auditfeed/auditfeed/internal/registry"
	"github.com/auditfeed/auditfeed/schemas"
)

func fixed(secret string) func(context.Context) (string, error) {
	return func(context.Context) (string, error) { return secret, nil }
}

// serveTLS returns a server, and the settings that trust it.
func serveTLS(t *testing.T, h http.Handler, clients tls.ClientAuthType) (*httptest.Server, *tls.Config) {
	s := httptest.NewUnstartedServer(h)
	s.TLS = &tls.Config{ClientAuth: clients}
	s.Config.ErrorLog = log.New(io.Discard, "", 0)
	s.StartTLS()
	t.Cleanup(s.Close)
	trust := &tls.Config{RootCAs: x509.NewCertPool()}
	trust.RootCAs.AddCert(s.Certificate())
	return s, trust
}

func ensure(t *testing.T, cfg registry.Config, readOnly bool) error {
	t.Helper()
	c, err := registry.New(cfg)
	if err != nil {
		return err
	}
	id, err := c.Ensure(t.Context(), "f.edits", readOnly)
	if err != nil {
		return err
	}
	if text, err := c.Lookup(t.Context(), id); err != nil || !strings.Contains(text, `"event_id"`) || len(text) < len(schemas.Canonical()) {
		t.Errorf("schema %d is %.100q: %v", id, text, err)
	}
	return nil
}

func TestEachWayOfSigningIn(t *testing.T) {
	basic, trust := serveTLS(t, srfake.NewRegistry(srfake.WithAuth("Basic dTpwQHNz")).Handler(), tls.NoClientCert)
	bearer, _ := serveTLS(t, srfake.NewRegistry(srfake.WithAuth("Bearer t0ken")).Handler(), tls.NoClientCert)
	mutual, _ := serveTLS(t, srfake.NewRegistry().Handler(), tls.RequireAnyClientCert)
	for name, cfg := range map[string]registry.Config{
		"basic":               {URL: basic.URL + "/", TLS: trust, Username: "u", Secret: fixed("p@ss")},
		"basic in the URL":    {URL: strings.Replace(basic.URL, "//", "//u:p%40ss@", 1), TLS: trust},
		"the user in the URL": {URL: strings.Replace(basic.URL, "//", "//u@", 1), TLS: trust, Secret: fixed("p@ss")},
		"bearer":              {URL: bearer.URL, TLS: trust, Secret: fixed("t0ken")},
		"a certificate":       {URL: mutual.URL, TLS: &tls.Config{RootCAs: trust.RootCAs, Certificates: mutual.TLS.Certificates}},
	} {
		if err := ensure(t, cfg, false); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestWrongSettingsAreRefusedWithTheFixAndNoSecret(t *testing.T) {
	const wrong = "wr0ng-s3cret"
	handler := srfake.NewRegistry(srfake.WithAuth("Bearer t0ken")).Handler()
	secure, trust := serveTLS(t, handler, tls.NoClientCert)
	mutual, _ := serveTLS(t, handler, tls.RequireAnyClientCert)
	// This one stands for a rejection whose alert is lost.
	curt, _ := serveTLS(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }), tls.RequestClientCert)
	plain, other := httptest.NewServer(handler), httptest.NewServer(http.NotFoundHandler())
	defer plain.Close()
	defer other.Close()
	for _, c := range []struct {
		cfg  registry.Config
		want string
	}{
		{registry.Config{URL: secure.URL, TLS: trust, Secret: fixed(wrong)}, "or the token"},
		{registry.Config{URL: strings.Replace(plain.URL, "//", "//u:"+wrong+"@", 1)}, "user and password"},
		{registry.Config{URL: plain.URL, Username: "u"}, "registry.password"},
		{registry.Config{URL: secure.URL, Secret: fixed(wrong)}, "ca_file"},
		{registry.Config{URL: mutual.URL, TLS: trust, ConnectWait: time.Second}, "cert_file"},
		{registry.Config{URL: curt.URL, TLS: trust, ConnectWait: time.Millisecond}, "cert_file"},
		{registry.Config{URL: strings.Replace(plain.URL, "http", "https", 1)}, "use http://"},
		{registry.Config{URL: strings.Replace(secure.URL, "https", "http", 1), ConnectWait: time.Millisecond}, "https://"},
		{registry.Config{URL: plain.URL, TLS: trust}, "remove registry.tls"},
		{registry.Config{URL: other.URL}, "base URL"},
	} {
		err := ensure(t, c.cfg, true)
		if text := fmt.Sprint(err); !refusal.Is(err) || !strings.Contains(text, c.want) || strings.Contains(text, wrong) {
			t.Errorf("got %v, want a refusal with %q", err, c.want)
		}
	}
}

func TestAFilledRegistryNeedsNoRightToWrite(t *testing.T) {
	var closed atomic.Bool
	var refused atomic.Int64
	fake := srfake.NewRegistry().Handler()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case closed.Load() && strings.HasPrefix(r.URL.Path, "/mode"):
			fmt.Fprint(w, `{"mode":"READONLY"}`)
		case closed.Load() && r.Method == http.MethodPost && strings.HasSuffix(r.URL.Path, "/versions"):
			refused.Add(1)
			http.Error(w, `{"error_code":42205,"message":"Subject is in read-only mode"}`, http.StatusUnprocessableEntity)
		default:
			fake.ServeHTTP(w, r)
		}
	}))
	defer server.Close()
	cfg := registry.Config{URL: server.URL}
	c, err := registry.New(cfg)
	if err != nil || c.ReadOnly(t.Context(), "f.edits") {
		t.Fatalf("an open registry is taken for read-only: %v", err)
	}
	closed.Store(true)
	for i, readOnly := range []bool{true, false} {
		if err := ensure(t, cfg, readOnly); !refusal.Is(err) || !strings.Contains(err.Error(), "auditfeed schema") || refused.Load() != int64(i) {
			t.Errorf("read_only %t: %v, after %d writes", readOnly, err, refused.Load())
		}
	}
	closed.Store(false)
	if err := ensure(t, cfg, false); err != nil {
		t.Fatal(err)
	}
	closed.Store(true)
	if err := ensure(t, cfg, false); err != nil || !c.ReadOnly(t.Context(), "f.edits") {
		t.Errorf("a filled registry: %v", err)
	}
}
