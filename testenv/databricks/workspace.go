// Package databricks stands in for a Databricks workspace. The real driver
// talks to a Workspace, which hands each statement to an Engine: Spark SQL's
// Thrift server, or a function. Sign-in, the REST calls, the warehouse's
// starting and stopping, and the faults are simulated from the documentation.
package databricks

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// What a new Workspace is called, and the token that it accepts.
const (
	WarehouseID = "0123456789abcdef"
	Token       = "dapi-first-token"
)

// Config describes a Workspace. The zero Config is a warehouse that never stops,
// in a workspace without Unity Catalog.
type Config struct {
	Now      func() time.Time
	AutoStop time.Duration
	// Unity lists what Unity Catalog shows.
	Unity func() []Table
	// StartTries is how many requests a stopped warehouse turns away, with 503,
	// before it has started.
	StartTries int
}

// Workspace serves one SQL warehouse on loopback.
type Workspace struct {
	config Config
	engine Engine
	server *httptest.Server

	mu          sync.Mutex
	token       string
	client      [2]string            // OAuth id and secret
	issued      map[string]time.Time // OAuth tokens and their ends
	overrides   map[string]http.HandlerFunc
	requests    []string
	statements  []string
	sessions    map[string]bool
	operations  map[string]*operation
	chooseFault func(statement string) Fault
	compute     compute
}

// NewWorkspace starts a workspace whose warehouse is stopped, if it can stop.
func NewWorkspace(t testing.TB, engine Engine, config Config) *Workspace {
	if config.Now == nil {
		config.Now = time.Now
	}
	w := &Workspace{
		config: config, engine: engine, token: Token,
		issued: map[string]time.Time{}, overrides: map[string]http.HandlerFunc{},
		sessions: map[string]bool{}, operations: map[string]*operation{},
	}
	routes := http.NewServeMux()
	routes.HandleFunc("POST /oidc/v1/token", w.issueToken)
	for pattern, handler := range map[string]http.HandlerFunc{
		"POST /sql/1.0/warehouses/" + WarehouseID:    w.serveThrift,
		"GET /api/2.0/sql/warehouses/" + WarehouseID: w.serveState,
		"GET /api/2.1/unity-catalog/{kind}":          w.serveUnity,
	} {
		routes.HandleFunc(pattern, w.requireToken(handler))
	}
	w.server = httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		w.mu.Lock()
		w.requests = append(w.requests, r.URL.Path)
		override := w.overrides[r.URL.Path]
		w.mu.Unlock()
		if override != nil {
			override(out, r)
			return
		}
		routes.ServeHTTP(out, r)
	}))
	t.Cleanup(func() {
		w.server.CloseClientConnections()
		w.server.Close()
	})
	return w
}

// Address returns the workspace's host and port.
func (w *Workspace) Address() string { return w.server.Listener.Addr().String() }

// URL returns the warehouse's source URL with the given query.
func (w *Workspace) URL(query string) string {
	return fmt.Sprintf("databricks://%s/sql/1.0/warehouses/%s?tls=false&%s", w.Address(), WarehouseID, query)
}

// Requests returns the path of every request so far.
func (w *Workspace) Requests() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.requests)
}

// Statements returns every statement that has reached the engine.
func (w *Workspace) Statements() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.statements)
}

// Override has handler answer the requests for a path. Nil undoes that.
func (w *Workspace) Override(path string, handler http.HandlerFunc) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.overrides[path] = handler
}

// Refuse answers as the REST API does when a call fails.
func Refuse(status int, code, text string) http.HandlerFunc {
	return func(out http.ResponseWriter, _ *http.Request) {
		reply(out, status, map[string]string{"error_code": code, "message": text})
	}
}

func reply(out http.ResponseWriter, status int, body any) {
	out.Header().Set("Content-Type", "application/json")
	out.WriteHeader(status)
	_ = json.NewEncoder(out).Encode(body) // the client has gone
}

// SetToken replaces the access token.
func (w *Workspace) SetToken(token string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.token = token
}

// SetClient replaces the service principal, and revokes its tokens.
func (w *Workspace) SetClient(id, secret string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.client = [2]string{id, secret}
	for token := range w.issued {
		w.issued[token] = time.Time{}
	}
}

func (w *Workspace) issueToken(out http.ResponseWriter, r *http.Request) {
	id, secret, _ := r.BasicAuth()
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case id == "" || w.client != [2]string{id, secret}:
		reply(out, http.StatusUnauthorized, map[string]string{"error": "invalid_client", "error_description": "Client authentication failed"})
	case r.PostFormValue("grant_type") != "client_credentials" || r.PostFormValue("scope") != "all-apis":
		reply(out, http.StatusBadRequest, map[string]string{"error": "invalid_request"})
	default:
		token := fmt.Sprintf("oauth-token-%d", len(w.issued))
		w.issued[token] = w.config.Now().Add(time.Hour)
		reply(out, http.StatusOK, map[string]any{"access_token": token, "token_type": "Bearer", "expires_in": 3600})
	}
}

// requireToken quotes a token that it refuses, so that tests can see whether the
// client passes it on.
func (w *Workspace) requireToken(next http.HandlerFunc) http.HandlerFunc {
	return func(out http.ResponseWriter, r *http.Request) {
		token := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
		w.mu.Lock()
		good := token == w.token || w.config.Now().Before(w.issued[token])
		w.mu.Unlock()
		if !good {
			Refuse(http.StatusForbidden, "403", "Invalid access token. "+token)(out, r)
			return
		}
		next(out, r)
	}
}
