package sink

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"os"

	"github.com/auditfeed/auditfeed/internal/refusal"
)

// tls takes the certificate parameters. It returns nil unless on.
func (t *target) tls(on bool) *tls.Config {
	ca, cert, key := t.take("ca_file", ""), t.take("cert_file", ""), t.take("key_file", "")
	if !on {
		if ca+cert+key != "" {
			t.fail(refusal.Setting(errors.New("the URL names a certificate, but not TLS"), "use the scheme's https or tls form"))
		}
		return nil
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if ca != "" {
		pem, err := os.ReadFile(ca)
		t.fail(err)
		config.RootCAs = x509.NewCertPool()
		t.check(config.RootCAs.AppendCertsFromPEM(pem), "ca_file", "a file of PEM certificates")
	}
	if cert+key != "" {
		// Read at each handshake, so that a renewed certificate is picked up.
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			pair, err := tls.LoadX509KeyPair(cert, key)
			return &pair, err
		}
		if _, err := config.GetClientCertificate(nil); err != nil {
			t.fail(refusal.Setting(fmt.Errorf("load the client certificate: %w", err), "give cert_file and key_file, both PEM"))
		}
	}
	return config
}

// peerAlert returns the alert in err, or nil. crypto/tls does not export its type.
func peerAlert(err error) *net.OpError {
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "remote error" {
		return op
	}
	return nil
}

// hiddenAlert returns the alert behind a request's error, or nil. Under TLS 1.3 a
// server turns a certificate down after the handshake. net/http then closes the
// connection, and may report only the write that this cut short; but the connection
// gives the error of its last read again.
func hiddenAlert(conn net.Conn, err error) error {
	if secure, ok := conn.(*tls.Conn); ok && errors.Is(err, net.ErrClosed) {
		if _, err := secure.Read(make([]byte, 1)); peerAlert(err) != nil {
			return err
		}
	}
	return nil
}

// classifyTLS turns a handshake that can never succeed into a refusal.
func classifyTLS(err error) error {
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return refusal.Setting(err, "name the server as its certificate does, and trust its issuer with ca_file")
	}
	if _, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return refusal.Setting(err, "check that this port speaks TLS")
	}
	if op := peerAlert(err); op != nil {
		const badCertificate, certificateExpired, unknownCA, certificateRequired = 42, 45, 48, 116
		for _, alert := range []tls.AlertError{badCertificate, certificateExpired, unknownCA, certificateRequired} {
			if op.Err.Error() == alert.Error() {
				return refusal.Setting(err, "give a client certificate that the server trusts, with cert_file and key_file")
			}
		}
	}
	return err
}
