package sink_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func decode[T any](text string) (v T) {
	must(0, json.Unmarshal([]byte(text), &v))
	return v
}

func lines(text string) []string { return slices.Collect(strings.Lines(text)) }

func read(path string) string { return string(must(os.ReadFile(path))) }

func tempFile(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "file")
	must(0, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// An inbox is what a server of the test has received.
type inbox struct {
	mu    sync.Mutex
	items []string
}

func (b *inbox) add(item string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.items = append(b.items, item)
}

func (b *inbox) all() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.items)
}

// serve returns HOST:PORT of a handler.
func serve(t *testing.T, h http.HandlerFunc) string {
	s := httptest.NewServer(h)
	t.Cleanup(s.Close)
	return s.Listener.Addr().String()
}

func answer(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		fmt.Fprint(w, body)
	}
}

// listen serves one connection at a time, over TLS if config is set.
func listen(t *testing.T, config *tls.Config, handle func(net.Conn)) string {
	l := must(net.Listen("tcp", "127.0.0.1:0"))
	if config != nil {
		l = tls.NewListener(l, config)
	}
	var wg sync.WaitGroup
	wg.Go(func() {
		for c, err := l.Accept(); err == nil; c, err = l.Accept() {
			handle(c)
			_ = c.Close()
		}
	})
	t.Cleanup(func() {
		_ = l.Close()
		wg.Wait()
	})
	return l.Addr().String()
}

// certificate makes a self-signed one for loopback, and a server's config that
// also trusts it in a client.
func certificate(t *testing.T) (certFile, keyFile string, server *tls.Config) {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true,
	}
	template.Subject.CommonName = "test"
	certFile = tempFile(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))})))
	keyFile = tempFile(t, string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))})))
	server = &tls.Config{Certificates: []tls.Certificate{must(tls.LoadX509KeyPair(certFile, keyFile))}, ClientCAs: x509.NewCertPool()}
	server.ClientCAs.AddCert(server.Certificates[0].Leaf)
	return certFile, keyFile, server
}
