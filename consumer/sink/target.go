package sink

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/auditfeed/auditfeed/internal/refusal"
	"github.com/auditfeed/auditfeed/internal/secret"
)

// A target is a sink's URL. A sink takes the parameters that it knows out of
// query, and then calls finish.
type target struct {
	*url.URL
	kind  scheme
	query url.Values
	known []string
}

func parse(raw string) (*target, error) {
	if raw == "" || raw == "-" || raw == "stdout" {
		raw = "stdout:"
	}
	name, rest, found := strings.Cut(raw, ":")
	name = strings.ToLower(name)
	kind, ok := schemes[name]
	if !ok || !found {
		return nil, unknownScheme()
	}
	local := name == "file" || name == "sqlite"
	var path string
	if local && !strings.HasPrefix(rest, "//") {
		// file:PATH is a path as the shell gave it, % and # included.
		path, rest, _ = strings.Cut(rest, "?")
		raw = name + ":?" + rest
	}
	u, err := secret.ParseURL(raw)
	if err != nil {
		return nil, err
	}
	switch {
	case local && (u.Host != "" || cmp.Or(path, u.Path) == ""):
		return nil, refusal.Setting(fmt.Errorf("the %s URL has no path of its own", name), fmt.Sprintf("write %s:relative/path or %[1]s:/absolute/path", name))
	case local:
		if u.Path, err = filepath.Abs(cmp.Or(path, u.Path)); err != nil {
			return nil, refusal.Setting(err, "give an absolute path")
		}
	case name == "stdout":
	case u.Opaque != "" || u.Hostname() == "" && kind.name != "postgres": // which may use a socket
		return nil, refusal.Setting(fmt.Errorf("the %s URL has no host", name), "write "+name+"://HOST:PORT")
	case u.Fragment != "":
		return nil, refusal.Setting(errors.New("the sink's URL has a #"), "write it as %23")
	}
	return &target{URL: u, kind: kind, query: u.Query()}, nil
}

func (t *target) defaultFormat() string {
	ext := strings.ToLower(filepath.Ext(t.Path))
	switch {
	case t.Scheme == "file" && slices.Contains([]string{".csv", ".avro", ".cef"}, ext):
		return ext[1:]
	case t.kind.name == "webhook" && strings.EqualFold(t.Hostname(), "hooks.slack.com"):
		return "slack"
	}
	return t.kind.formats[0]
}

// take removes a parameter, and returns its value or else the fallback.
func (t *target) take(name, fallback string) string {
	t.known = append(t.known, name)
	defer t.query.Del(name)
	return cmp.Or(t.query.Get(name), fallback)
}

// finish refuses the parameters that nothing took.
func (t *target) finish() error {
	for _, name := range slices.Sorted(maps.Keys(t.query)) {
		cause := fmt.Errorf("the URL has an unknown parameter, %q", name)
		if t.query.Get(name) == "" { // it may be a token that lost its name
			cause = errors.New("the URL has an unknown parameter without a value")
		}
		return refusal.Setting(cause, "this sink takes "+cmp.Or(strings.Join(t.known, ", "), "none"))
	}
	return nil
}

// access matches the parameters that say how a sink is reached, not which it is.
var access = regexp.MustCompile(`^((password|token|api_key|hmac_secret|bearer_token)(_file|_env)?|(ca|cert|key)_file|` +
	`tls.*|sasl.*|ssl.*|passfile|(connect_)?timeout|application_name|confirm|framing|max_bytes)$`)

var notInNames = regexp.MustCompile(`[^A-Za-z0-9._]+`)

// Name returns a name for the sink at a URL, such as
// "splunk-hec.example.com-5f1c09a2d4e7", fit for a log or a consumer group. It
// shows no secret, differs between destinations, and stays the same when a
// password, token or certificate changes. Later releases give the same name.
func Name(url string) (string, error) {
	t, err := parse(url)
	if err != nil {
		return "", err
	}
	label, user := strings.ToLower(t.Hostname()), t.User.Username()
	switch t.kind.name {
	case "stdout":
		return "stdout", nil
	case "file", "sqlite":
		label = filepath.Base(t.Path)
	case "splunk":
		user = "" // it is the token
	}
	for name := range t.query {
		// A webhook's own parameters, even a token, may be all that tells it from another.
		if t.kind.name == "webhook" && webhookParameter.MatchString(name) || t.kind.name != "webhook" && access.MatchString(name) {
			t.query.Del(name)
		}
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", []string{t.kind.name, user, strings.ToLower(t.Host), strings.TrimSuffix(t.EscapedPath(), "/"), t.query.Encode()}))
	label = notInNames.ReplaceAllString(label, "-")
	return fmt.Sprintf("%s-%.60s-%x", t.kind.name, cmp.Or(label, "local"), sum[:6]), nil
}

// webhookParameter matches the parameters of a webhook's URL that are ours.
var webhookParameter = regexp.MustCompile(`^((hmac_secret|bearer_token|password)(_file|_env)|hmac_secret|bearer_token|(ca|cert|key)_file)$`)
