package kafka

import (
	"context"
	"errors"
	"fmt"
	"strings"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/sasl"
	"github.com/segmentio/kafka-go/sasl/plain"
	"github.com/segmentio/kafka-go/sasl/scram"

	"github.com/auditfeed/auditfeed/internal/refusal"
)

// SASL is how to sign in to a cluster.
type SASL struct {
	// Mechanism is PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER, in any case.
	Mechanism string
	Username  string
	// Secret returns the password or token. It is called at each connect.
	Secret func(context.Context) (string, error)
}

// mechanism makes kafka-go's mechanisms anew for each connection, so that they
// see a rotated secret.
type mechanism struct {
	SASL
	with func(user, secret string) (sasl.Mechanism, error)
}

func newMechanism(s SASL) (sasl.Mechanism, error) {
	s.Mechanism = strings.ToUpper(s.Mechanism)
	m := mechanism{SASL: s}
	switch s.Mechanism {
	case "PLAIN":
		m.with = func(user, pass string) (sasl.Mechanism, error) {
			return plain.Mechanism{Username: user, Password: pass}, nil
		}
	case "SCRAM-SHA-256":
		m.with = func(user, pass string) (sasl.Mechanism, error) { return scram.Mechanism(scram.SHA256, user, pass) }
	case "SCRAM-SHA-512":
		m.with = func(user, pass string) (sasl.Mechanism, error) { return scram.Mechanism(scram.SHA512, user, pass) }
	case "OAUTHBEARER":
		m.with = func(_, token string) (sasl.Mechanism, error) { return bearer(token), nil }
	default:
		return nil, refusal.Setting(fmt.Errorf("unknown SASL mechanism %q", s.Mechanism), "use PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER")
	}
	if s.Secret == nil {
		return nil, refusal.Setting(fmt.Errorf("SASL %s has no password or token", s.Mechanism), "set password or password_file under kafka.sasl; for OAUTHBEARER, token, token_file or token_url")
	}
	if s.Username == "" && s.Mechanism != "OAUTHBEARER" {
		return nil, refusal.Setting(fmt.Errorf("SASL %s has no user name", s.Mechanism), "set kafka.sasl.username")
	}
	return m, nil
}

func (m mechanism) Name() string { return m.Mechanism }

func (m mechanism) Start(ctx context.Context) (sasl.StateMachine, []byte, error) {
	pass, err := m.Secret(ctx)
	if err != nil {
		return nil, nil, err
	}
	fresh, err := m.with(m.Username, pass)
	if err != nil {
		// The library's error quotes the password, or a character of it.
		return nil, nil, refusal.Setting(errors.New("the user name or password has a character that SCRAM forbids"), "check them under kafka.sasl")
	}
	return fresh.Start(ctx)
}

// bearer is OAUTHBEARER (RFC 7628), which kafka-go lacks.
type bearer string

func (bearer) Name() string { return "OAUTHBEARER" }

func (b bearer) Start(context.Context) (sasl.StateMachine, []byte, error) {
	return b, []byte("n,,\x01auth=Bearer " + string(b) + "\x01\x01"), nil
}

func (bearer) Next(_ context.Context, challenge []byte) (bool, []byte, error) {
	if len(challenge) > 0 {
		return false, nil, fmt.Errorf("%w: %.200q", kafkago.SASLAuthenticationFailed, challenge)
	}
	return true, nil, nil
}
