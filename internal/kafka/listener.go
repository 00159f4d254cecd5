package kafka

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/auditfeed/auditfeed/internal/refusal"
)

// A broker hangs up on a client that speaks the wrong protocol, which looks just
// like an outage. So when a cluster that has never answered fails, the client asks
// a listener what it speaks. The questions hold no credential.

const listenerWait = 2 * time.Second

var errTLSAlert = errors.New("the listener answers with a TLS alert")

// diagnoseListener returns a refusal if a listener shows that the settings cannot work.
// If it cannot tell, it returns nil.
func (c *Client) diagnoseListener(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, listenerWait)
	defer cancel()
	addr := c.cfg.Brokers[int(c.diagnoses.Add(1)-1)%len(c.cfg.Brokers)]
	// Every listener answers this, even before signing in.
	handshake := &kmsg.SASLHandshakeRequest{Version: 1}
	reply, err := requestDirectly(ctx, addr, c.cfg.TLS, handshake)
	switch {
	case isTLSAlert(err):
		return refusal.Setting(fmt.Errorf("%s refuses the TLS handshake: %w", addr, err), "set kafka.tls.cert_file and key_file to a certificate that the broker trusts")
	case c.cfg.TLS == nil && errors.Is(err, errTLSAlert):
		return refusal.Setting(fmt.Errorf("%s speaks TLS", addr), "set kafka.tls to true, or give its ca_file")
	case c.cfg.TLS != nil && err != nil:
		if _, err := requestDirectly(ctx, addr, nil, handshake); err == nil {
			return refusal.Setting(fmt.Errorf("%s does not speak TLS", addr), noTLSFix)
		}
	case c.cfg.SASL == nil && err == nil:
		r := reply.(*kmsg.SASLHandshakeResponse)
		if !errors.Is(codeError(r.ErrorCode), kafkago.UnsupportedSASLMechanism) {
			break
		}
		if _, err := requestDirectly(ctx, addr, c.cfg.TLS, noTopics()); errors.Is(err, io.EOF) {
			return refusal.Setting(fmt.Errorf("%s needs SASL", addr), fmt.Sprintf("set kafka.sasl.mechanism to one of %.100q", strings.Join(r.SupportedMechanisms, ", ")))
		}
	}
	return nil
}

const noTLSFix = "use the TLS port, or remove kafka.tls"

// isTLSAlert reports whether the peer ended a TLS connection, and said why.
func isTLSAlert(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "remote error"
}

// requestDirectly sends one request, which has no tagged fields, on a connection of its own.
func requestDirectly(ctx context.Context, addr string, secure *tls.Config, req kmsg.Request) (kmsg.Response, error) {
	dial := new(net.Dialer).DialContext
	if secure != nil {
		dial = (&tls.Dialer{Config: secure}).DialContext
	}
	conn, err := dial(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	// If the write fails, the read still finds any alert that says why.
	_, _ = conn.Write(kmsg.NewRequestFormatter(kmsg.FormatterClientID("auditfeed")).AppendRequest(nil, req, 0))
	var size [4]byte
	if _, err := io.ReadFull(conn, size[:]); err != nil {
		return nil, err
	}
	if size[0] == 21 && size[1] == 3 { // a TLS record's type and major version
		return nil, errTLSAlert
	}
	n := binary.BigEndian.Uint32(size[:])
	if n < 4 || n > 1<<20 {
		return nil, errors.New("the listener does not speak Kafka's protocol")
	}
	body := make([]byte, n)
	if _, err := io.ReadFull(conn, body); err != nil {
		return nil, err
	}
	response := req.ResponseKind()
	return response, response.ReadFrom(body[4:])
}
